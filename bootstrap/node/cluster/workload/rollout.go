// Package workload replaces the pods of kube-proxy and CoreDNS, for a changed
// setting or a new image, and says why one does not come up.
package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/manifests"
)

const podsPath = "/api/v1/namespaces/kube-system/pods"

type container struct {
	Name  string `json:"name"`
	Image string `json:"image"`
}

type containerStatus struct {
	RestartCount int
	State        struct{ Waiting struct{ Reason string } }
}

// Pod is one of kube-system.
type Pod struct {
	kube.ObjectMeta `json:"metadata"`
	Spec            struct {
		NodeName   string
		Containers []container
	}
	Status struct {
		Conditions        kube.Conditions
		ContainerStatuses []containerStatus
	}
}

// Path is the pod's in the API.
func (p Pod) Path() string { return podsPath + "/" + p.Name }

// Ending reports whether the pod has been deleted.
func (p Pod) Ending() bool { return !p.DeletionTimestamp.IsZero() }

func (p Pod) restarts() (n int) {
	for _, s := range p.Status.ContainerStatuses {
		n += s.RestartCount
	}
	return n
}

func (p Pod) waitsFor(reasons ...string) bool {
	return slices.ContainsFunc(p.Status.ContainerStatuses, func(s containerStatus) bool { return slices.Contains(reasons, s.State.Waiting.Reason) })
}

// Rollout is one replacement of a workload's pods.
type Rollout struct {
	Client   *kube.Client
	Selector string
	// New tells the pods that are wanted from those that they replace.
	New func(Pod) bool
	// Lenient is for an upgrade, which leaves silent workers without the image, and changes nothing that the scheduler reads.
	Lenient bool
	// Before are the pods at the start. Their restarts until then are none of this rollout's.
	Before []Pod
}

// Pods lists the workload's.
func (r Rollout) Pods(ctx context.Context) ([]Pod, error) {
	return kube.List[Pod](ctx, r.Client, podsPath+"?labelSelector="+url.QueryEscape(r.Selector))
}

// Check fails unless the pod is new and ready, with a health.Fatal if it has crashed.
// It excuses one that is kept from that by something other than the change.
func (r Rollout) Check(ctx context.Context, p Pod) (excused bool, err error) {
	restarts := p.restarts()
	if i := slices.IndexFunc(r.Before, func(was Pod) bool { return restarts > 0 && was.UID == p.UID }); i >= 0 {
		restarts -= r.Before[i].restarts()
	}
	crashed := r.New(p) && (restarts > 0 || p.waitsFor("CrashLoopBackOff"))
	switch {
	case !r.New(p):
		err = fmt.Errorf("%s has yet to be replaced", p.Name)
	case crashed || !p.Status.Conditions.True("Ready"):
		err = fmt.Errorf("%s is not ready", p.Name)
	default:
		return false, nil
	}
	if p.Spec.NodeName == "" {
		if r.Lenient && p.Status.Conditions.Get("PodScheduled").Status == "False" {
			return true, nil
		}
		return false, err
	}
	switch n, away, errNode := r.Node(ctx, p.Spec.NodeName); {
	case errNode != nil, away:
		return away, errNode
	case r.Lenient && !ControlPlane(n) && p.waitsFor("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull"):
		return true, nil
	case crashed:
		return false, health.PodExited(ctx, r.Client, p.Path())
	}
	return false, err
}

// Node returns a Node, and whether it is gone or not Ready. Such a one starts its new pod when it is back.
func (r Rollout) Node(ctx context.Context, name string) (n kube.Node, away bool, err error) {
	if n, err = kube.Get[kube.Node](ctx, r.Client, "/api/v1/nodes/"+name); kube.IsNotFound(err) {
		return n, true, nil
	}
	return n, err == nil && !n.Ready(), err
}

// ControlPlane reports whether a Node is one.
func ControlPlane(n kube.Node) bool {
	_, is := n.Labels["node-role.kubernetes.io/control-plane"]
	return is
}

// SetSpec replaces a workload's. It tries again, since the workload's controller writes to it too.
func SetSpec(ctx context.Context, c *kube.Client, path string, spec manifests.Object) (err error) {
	for range 5 {
		var w manifests.Object
		if w, err = kube.Get[manifests.Object](ctx, c, path); err != nil {
			break
		}
		if w["spec"], err = json.Marshal(spec); err != nil {
			break
		}
		if _, err = kube.Update(ctx, c, path, w); !kube.IsConflict(err) {
			break
		}
	}
	return err
}
