package nodes

import (
	"cmp"
	"context"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// ownNode is the little of its Node that kiln-boot acts on, so that other changes wake nothing.
type ownNode struct {
	// listed is set once the cluster has answered, and stale while it has not for too long.
	listed, stale bool
	// marked means known as a control plane's.
	exists, marked bool
	// bootID is empty without a Node. trouble is why the Node is not Ready.
	bootID, trouble string
}

func (n ownNode) deleted() bool { return n.listed && !n.stale && !n.exists }

// ownWatcher follows this machine's Node.
type ownWatcher struct {
	status *control.Status
	name   string
	own    *control.Value[ownNode]
}

// watch rides out the moment that it takes to reach another API server.
func (w ownWatcher) watch(ctx context.Context, c *kube.Client) {
	const task, grace = "watching its Node", 10 * time.Second
	var lost time.Time
	kube.Watch(ctx, c, path+"?fieldSelector=metadata.name%3D"+w.name, func(found []kube.Node) {
		lost = time.Time{}
		own := ownNode{listed: true}
		for _, n := range found {
			own.exists, own.marked = true, join.Marked(n)
			if own.bootID = n.Status.NodeInfo.BootID; !n.Ready() {
				own.trouble = cmp.Or(n.Status.Conditions.Get("Ready").Message, "the Node is not Ready")
			}
		}
		w.own.Set(own)
		w.status.Outcome(task, nil)
	}, func(err error) {
		if lost.IsZero() {
			lost = time.Now()
		}
		w.own.Update(func(n *ownNode) { n.stale = time.Since(lost) > grace })
		w.status.Outcome(task, err)
	})
}

// readiness reports how this Node stands.
type readiness struct {
	status *control.Status
	own    control.Input[ownNode]
	// networkWaits is what the pod network lacks.
	networkWaits control.Input[string]
}

func (r readiness) Run(ctx context.Context) {
	control.Repeat(ctx, func() (time.Duration, error) {
		switch own, network := r.own.Get(), r.networkWaits.Get(); {
		case !own.listed:
		case own.deleted():
			r.status.NotReady("its Node was deleted")
		case network != "":
			r.status.NotReady(network)
		case own.stale:
			r.status.NotReady("it cannot reach an API server")
		case own.bootID != r.status.Report.Get().BootID:
			r.status.NotReady("waiting for the kubelet to report")
		case own.trouble != "":
			r.status.NotReady(own.trouble)
		default:
			r.status.Enter(protocol.PhaseReady, "")
		}
		return control.Resync, nil
	}, r.own, r.networkWaits)
}
