package netpol

import (
	"context"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
)

const nodesPath = "/api/v1/nodes"

// Announcer says on this node's Node that it enforces policies, for kiln check and the plan of an upgrade.
type Announcer struct {
	Status *control.Status
	Node   string
	// Listed is the Enforcer's.
	Listed control.Input[bool]
	// Connect gives the kubelet's client, which may annotate its own Node.
	Connect func() (*kube.Client, error)

	// said is what the Node says, or nil without one.
	said control.Value[*string]
}

// Watch feeds Run until the context ends.
func (a *Announcer) Watch(ctx context.Context, c *kube.Client) {
	kube.Watch(ctx, c, nodesPath+"?fieldSelector=metadata.name%3D"+a.Node, func(found []kube.Node) {
		var said *string
		for _, n := range found {
			said = new(n.Annotations[kube.PolicyAnnotation])
		}
		a.said.Set(said)
	}, nil)
}

// Run returns when the context ends.
func (a *Announcer) Run(ctx context.Context) {
	a.Status.Keep(ctx, "annotating its Node", control.Resync, func(ctx context.Context) error {
		said, bootID := a.said.Get(), a.Status.Report.Get().BootID
		if !a.Listed.Get() || said == nil || *said == bootID {
			return nil
		}
		kubelet, err := a.Connect()
		if err != nil {
			return err
		}
		defer kubelet.Close()
		return kube.Patch(ctx, kubelet, nodesPath+"/"+a.Node, kube.Node{ObjectMeta: kube.ObjectMeta{Annotations: map[string]string{kube.PolicyAnnotation: bootID}}})
	}, a.Listed, &a.said)
}
