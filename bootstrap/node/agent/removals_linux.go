package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/cluster/drain"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// removals takes other machines out of the cluster.
type removals struct {
	steps nodeSteps
	gate  gate
	admin *kube.Client

	removeMember func(context.Context, protocol.DesiredState, protocol.Removal) error
}

func (w removals) jobs(o protocol.DesiredState) (all []control.Job) {
	for _, r := range o.Removals {
		all = append(all, control.Job{ID: fmt.Sprint("removal ", r), Run: func(ctx context.Context) {
			w.steps.repeat(ctx, nodeStep{
				task: "removing " + r.Name, interval: probeInterval,
				asked: func(o protocol.DesiredState) bool { return slices.Contains(o.Removals, r) },
				pass:  func(ctx context.Context, o protocol.DesiredState) (string, error) { return w.pass(ctx, o, r) },
				report: func(ctx context.Context, c rendezvous, waiting string) error {
					return c.Removed(ctx, protocol.RemovalReport{ID: r.ID, Name: r.Name, Waiting: waiting})
				},
			})
		}})
	}
	return all
}

func (w removals) pass(ctx context.Context, o protocol.DesiredState, r protocol.Removal) (waiting string, err error) {
	switch r.Step {
	case protocol.RemovalDrain:
		if waiting, err = drain.Evict(ctx, w.admin, drain.Request{Name: r.Name, Force: r.Force, Silent: r.Silent}, time.Now()); waiting != "" || err != nil {
			return waiting, err
		}
		// With etcd on machines of its own, a control plane's next step is its wipe.
		return "", w.gate.leave(ctx, o, r.Name)
	case protocol.RemovalUncordon:
		return "", drain.Uncordon(ctx, w.admin, r.Name)
	case protocol.RemovalEtcd:
		if err := w.gate.leave(ctx, o, r.Name); err != nil {
			return "", err
		}
		return "", w.removeMember(ctx, o, r)
	case protocol.RemovalForget:
		if dead, err := drain.Dead(ctx, w.admin, r.Name); !dead || err != nil {
			return "its kubelet still reports", err
		}
		return "", drain.Delete(ctx, w.admin, r.Name)
	case protocol.RemovalDelete:
		return "", drain.Delete(ctx, w.admin, r.Name)
	}
	return "", unknownStep(r.Step)
}

// removeMember asks etcd itself whether the others make a quorum.
func removeMember(ctx context.Context, o protocol.DesiredState, r protocol.Removal) error {
	return etcdFromControlPlane(o, r.Name).Remove(ctx, peerURL(r.Address))
}
