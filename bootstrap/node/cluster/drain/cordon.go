package drain

import (
	"context"

	"github.com/kiln/kiln/bootstrap/kube"
)

// ownCordon marks a Node that Kiln has cordoned, and not an operator. Its value means nothing.
const ownCordon = "kiln/cordoned"

// Uncordon undoes the cordon of Evict. A Node that an operator had cordoned stays so.
func Uncordon(ctx context.Context, c *kube.Client, node string) error {
	return setCordon(ctx, c, node, false)
}

func setCordon(ctx context.Context, c *kube.Client, node string, closed bool) error {
	n, err := kube.Get[kube.Node](ctx, c, nodes+node)
	if kube.IsNotFound(err) {
		return nil
	}
	if err != nil || closed && n.Spec.Unschedulable || !closed && n.Annotations[ownCordon] == "" {
		return err
	}
	var patch struct {
		Metadata struct {
			// ResourceVersion keeps a cordon that an operator makes meanwhile from becoming Kiln's.
			ResourceVersion string             `json:"resourceVersion,omitempty"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Spec struct {
			Unschedulable bool `json:"unschedulable"`
		} `json:"spec"`
	}
	patch.Metadata.Annotations, patch.Spec.Unschedulable = map[string]*string{ownCordon: nil}, closed
	if closed {
		patch.Metadata.ResourceVersion, patch.Metadata.Annotations[ownCordon] = n.ResourceVersion, new("drain")
	}
	// A cordon that was cut short could still arrive, after the uncordon that follows it.
	if err := kube.Patch(context.WithoutCancel(ctx), c, nodes+node, patch); !kube.IsNotFound(err) {
		return err
	}
	return nil
}
