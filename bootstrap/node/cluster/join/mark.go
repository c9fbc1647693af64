package join

import (
	"context"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const controlPlaneLabel = "node-role.kubernetes.io/control-plane"

// Marked reports whether a Node is known as a control plane's.
func Marked(n kube.Node) bool {
	_, marked := n.Labels[controlPlaneLabel]
	return marked
}

// Mark gives a control plane's Node its taints, and then kubeadm's labels.
func Mark(ctx context.Context, c *kube.Client, name string, taints []string) error {
	if err := relabel(ctx, c, name, protocol.Relabelling{Taint: taints}); err != nil {
		return err
	}
	labels := map[string]string{controlPlaneLabel: "", "node.kubernetes.io/exclude-from-external-load-balancers": ""}
	return kube.Patch(ctx, c, nodes+name, kube.Node{ObjectMeta: kube.ObjectMeta{Labels: labels}})
}
