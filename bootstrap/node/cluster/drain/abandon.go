package drain

import (
	"context"
	"errors"

	"github.com/kiln/kiln/bootstrap/kube"
)

// Abandon is for a Node whose kubelet is refused from now on. It does at once what the cluster would within minutes,
// and deletes DaemonSets' pods too: a pod's tokens end a minute after its grace period, and its Services drop it.
// The pods stay as terminating, since the machine may still run them.
func Abandon(ctx context.Context, c *kube.Client, node string) error {
	unknown := kube.Condition{Type: "Ready", Status: "Unknown", Reason: kube.RevokedReason, Message: "an operator has revoked this machine"}
	if err := kube.PatchItems(ctx, c, nodes+node+"/status", kube.Node{Status: kube.NodeStatus{Conditions: kube.Conditions{unknown}}}); err != nil && !kube.IsNotFound(err) {
		return err
	}
	pods, err := podsOn(ctx, c, node)
	for _, p := range pods {
		if p.Metadata.Annotations[mirrorNote] == "" {
			// A pod that an admission webhook protects must not hold up the node's replacement.
			if failure := c.Delete(ctx, p.path()); !kube.IsRefusal(failure) {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}
