// Package drain takes a Node out of a cluster. Each function makes one pass,
// and says what it still waits for.
package drain

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
)

const (
	nodes      = "/api/v1/nodes/"
	mirrorNote = "kubernetes.io/config.mirror"
)

type pod struct {
	Metadata struct {
		kube.ObjectMeta
		Owners []kube.TypeMeta `json:"ownerReferences"`
	} `json:"metadata"`
	Spec struct {
		NodeName string `json:"nodeName"`
	} `json:"spec"`
	Status struct {
		Phase      string          `json:"phase"`
		Conditions kube.Conditions `json:"conditions"`
	} `json:"status"`
}

func (p pod) String() string { return p.Metadata.Namespace + "/" + p.Metadata.Name }

func (p pod) path() string {
	return "/api/v1/namespaces/" + p.Metadata.Namespace + "/pods/" + p.Metadata.Name
}

// stays is true of a pod that has ended, or that would come straight back.
func (p pod) stays() bool {
	return p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed" || p.Metadata.Annotations[mirrorNote] != "" ||
		slices.ContainsFunc(p.Metadata.Owners, func(o kube.TypeMeta) bool { return o.Kind == "DaemonSet" })
}

type eviction struct {
	kube.TypeMeta
	kube.ObjectMeta `json:"metadata"`
}

func podsOn(ctx context.Context, c *kube.Client, node string) ([]pod, error) {
	return kube.List[pod](ctx, c, "/api/v1/pods?fieldSelector="+url.QueryEscape("spec.nodeName="+node))
}

// Dead reports whether the cluster has no such Node, or has stopped hearing from it.
func Dead(ctx context.Context, c *kube.Client, node string) (bool, error) {
	n, err := kube.Get[kube.Node](ctx, c, nodes+node)
	if kube.IsNotFound(err) {
		return true, nil
	}
	return n.Status.Conditions.Get("Ready").Status == "Unknown", err
}

// Request is for the drain of one Node.
type Request struct {
	Name string
	// Force deletes pods whatever their disruption budgets say.
	Force bool
	// Silent means that nobody may be there to end its pods.
	Silent bool
}

// Evict cordons the Node and asks its pods to leave. No budget protects the pods of a dead one.
func Evict(ctx context.Context, c *kube.Client, r Request, now time.Time) (waiting string, err error) {
	if err := setCordon(ctx, c, r.Name, true); err != nil {
		return "", err
	}
	if dead, err := Dead(ctx, c, r.Name); dead || err != nil {
		return "", err
	}
	pods, err := podsOn(ctx, c, r.Name)
	if err != nil {
		return "", err
	}
	var refused, ending []string
	for _, p := range slices.DeleteFunc(pods, pod.stays) {
		last, err := lastDNS(ctx, c, p, now)
		switch {
		case err != nil, !p.Metadata.DeletionTimestamp.IsZero():
		case last && !r.Force && !r.Silent:
			ending = append(ending, fmt.Sprintf("%s stays until another CoreDNS is ready", p))
			continue
		case r.Force:
			err = c.Delete(ctx, p.path())
		default:
			_, err = kube.Create(ctx, c, p.path()+"/eviction", eviction{kube.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"}, kube.ObjectMeta{Name: p.Metadata.Name}})
		}
		switch status, answered := errors.AsType[*kube.StatusError](err); {
		case kube.IsNotFound(err):
		case answered:
			refused = append(refused, fmt.Sprintf("%s may not be evicted (%s)", p, status.Message))
		case err != nil:
			return "", err
		// A finalizer or a stuck kubelet can keep a pod for ever.
		case !r.Silent && (!r.Force || !p.overdue(now)):
			ending = append(ending, fmt.Sprintf("waiting for %s to end", p))
		}
	}
	switch all := slices.Concat(refused, ending); len(all) {
	case 0:
		return "", nil
	case 1:
		return all[0], nil
	default:
		return fmt.Sprintf("%s, and %d more", all[0], len(all)-1), nil
	}
}

// overdue is true of a pod whose time to end has passed.
func (p pod) overdue(now time.Time) bool {
	return !p.Metadata.DeletionTimestamp.IsZero() && now.After(p.Metadata.DeletionTimestamp)
}

// Delete removes a Node whose kubelet has stopped. Its pods go first and at
// once: kubeadm finds etcd's members by theirs, and a replacement would adopt them.
func Delete(ctx context.Context, c *kube.Client, node string) error {
	pods, err := podsOn(ctx, c, node)
	for _, p := range pods {
		err = errors.Join(err, c.Delete(ctx, p.path()+"?gracePeriodSeconds=0"))
	}
	if err != nil {
		return err
	}
	return c.Delete(ctx, nodes+node)
}

func (p pod) answers() bool {
	return p.Metadata.DeletionTimestamp.IsZero() && p.Status.Conditions.True("Ready")
}

// lastDNS reports whether p is the only CoreDNS that answers while another is on its
// way. It stands in for a budget, which kubeadm does not make and the user may.
func lastDNS(ctx context.Context, c *kube.Client, p pod, now time.Time) (bool, error) {
	if p.Metadata.Namespace != "kube-system" || p.Metadata.Labels["k8s-app"] != "kube-dns" || !p.answers() {
		return false, nil
	}
	others, err := kube.List[pod](ctx, c, "/api/v1/namespaces/kube-system/pods?labelSelector="+url.QueryEscape("k8s-app=kube-dns"))
	others = slices.DeleteFunc(others, func(other pod) bool {
		return other.Metadata.Name == p.Metadata.Name || other.stays() || other.overdue(now) || other.Spec.NodeName == ""
	})
	return len(others) > 0 && !slices.ContainsFunc(others, pod.answers), err
}
