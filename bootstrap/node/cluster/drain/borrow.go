package drain

import (
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
)

// borrowed marks a Node that Kiln has cordoned for a while.
const borrowed = "kiln/cordoned"

// Borrow cordons a Node so that Return can undo it. One that an operator has cordoned stays so.
func Borrow(ctx context.Context, c *kube.Client, node string) error {
	return lend(ctx, c, node, true, func(n kube.Node) bool { return !n.Spec.Unschedulable })
}

// Return undoes Borrow.
func Return(ctx context.Context, c *kube.Client, node string) error {
	return lend(ctx, c, node, false, func(n kube.Node) bool { return n.Annotations[borrowed] != "" })
}

func lend(ctx context.Context, c *kube.Client, node string, closed bool, due func(kube.Node) bool) error {
	n, err := kube.Get[kube.Node](ctx, c, nodes+node)
	if kube.IsNotFound(err) {
		return nil
	}
	if err != nil || !due(n) {
		return err
	}
	var patch struct {
		Metadata struct {
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Spec struct {
			Unschedulable bool `json:"unschedulable"`
		} `json:"spec"`
	}
	patch.Metadata.Annotations, patch.Spec.Unschedulable = map[string]*string{borrowed: nil}, closed
	if closed {
		patch.Metadata.Annotations[borrowed] = new("upgrade")
	}
	return kube.Patch(ctx, c, nodes+node, patch)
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
