package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// triesPerLease failures end the renewing of a lease, so that another control plane gets one.
const triesPerLease = 2

// installer runs kubeadm on the machine.
type installer interface {
	// resume brings back what an unfinished join has left, if the cluster needs that.
	resume(context.Context) error
	// install runs an init or a join, and notes each stage in the memory.
	install(context.Context, protocol.DesiredState) error
	wipe(context.Context) error
}

// former has the node make or join the cluster, and commit that.
type former struct {
	status  *control.Status
	link    *link
	memory  *memory
	desired desiredInput

	installer installer
	linkOf    func(netip.Addr) (net.Interface, error)
	// settle gives a try the newest settings, and ensure puts them on the host.
	settle func(protocol.DesiredState) (protocol.DesiredState, error)
	ensure func(context.Context) error
}

// becomeMember returns once the node is one.
func (f former) becomeMember(ctx context.Context) {
	if f.status.Until(ctx, "resuming etcd", f.installer.resume) != nil {
		return
	}
	tries := map[uint64]int{}
	_ = f.status.Until(ctx, "forming the cluster", func(ctx context.Context) (err error) {
		for err == nil {
			o := f.desired.Get()
			switch act := next(f.memory.Get().Stage, o.Step); act {
			case actNothing:
				f.status.Report.Update(func(r *protocol.Report) { r.Fence, r.Attempt = 0, 0 })
				return nil
			case actWait:
				f.status.Enter(protocol.PhaseWaiting, o.Reason)
				_, err = f.desired.Await(ctx, func(now protocol.DesiredState) bool { return now.Revision != o.Revision })
			case actWipe:
				err = f.installer.wipe(ctx)
			case actCommit:
				err = f.commit(ctx)
			case actInit, actJoin:
				tries[o.Fence]++
				err = f.attempt(ctx, o, tries[o.Fence] <= triesPerLease)
			case actStuck:
				err = fmt.Errorf("the rendezvous says %q, which does not fit what this machine's disk holds; revoke the node and boot it from a fresh disk", o.Step)
			}
		}
		return err
	})
}

// attempt runs kubeadm, and stops it if the lease passes to another node.
func (f former) attempt(ctx context.Context, o protocol.DesiredState, renew bool) error {
	if _, err := f.linkOf(o.Machine.IP); err != nil {
		return err
	}
	f.status.Report.Update(func(r *protocol.Report) {
		if r.Fence = o.Fence; !renew {
			r.Fence = 0
		}
	})
	step, fence, address := o.Step, o.Fence, o.Machine.IP
	ctx, done := f.desired.While(ctx, func(now protocol.DesiredState) bool {
		return now.Step == step && now.Fence == fence && now.Machine.IP == address
	}, errWithdrawn)
	defer done()
	newest, err := f.settle(o)
	if err == nil && !sameSettings(newest, o) {
		err = f.ensure(ctx)
	}
	if err != nil {
		return err
	}
	return f.installer.install(ctx, newest)
}

// commit asks until the answer is definite, since a lost answer may have been a yes.
func (f former) commit(ctx context.Context) error {
	c, err := f.link.client()
	if err != nil {
		return err
	}
	held := f.memory.Get()
	err = c.Commit(ctx, protocol.Commit{Fence: held.Fence})
	switch code := protocol.CodeOf(err); {
	case err == nil:
		return f.memory.reach(stageMember, held.Fence)
	// An unknown node has lost its place. An expired certificate proves nothing.
	case code != protocol.CodeLeaseLost && (code != protocol.CodeEnrolAgain || expired(held.Identity, time.Now())):
		return fmt.Errorf("committing: %w", err)
	case held.Stage == stageInitDone:
		return errors.Join(err, f.memory.reach(stageInit, held.Fence))
	default:
		return errors.Join(err, f.memory.reach(stageJoin, held.Fence))
	}
}

// membershipKeeper is for a member whose cluster has changed behind its back: it
// was restored, or has forgotten this node. Either may have lost the Node, which
// a kubelet registers only as it starts.
type membershipKeeper struct {
	status  *control.Status
	link    *link
	memory  *memory
	desired desiredInput

	systemctl systemctl
}

func (m membershipKeeper) Run(ctx context.Context) {
	restored := m.desired.Get().Restored
	m.status.Keep(ctx, "rejoining the cluster", control.Resync, func(ctx context.Context) error {
		o := m.desired.Get()
		if o.Machine.Plays(manifests.ControlPlane) && m.memory.Get().Fence < o.Restored {
			dismiss(m.status, m.memory, protocol.CodeHalt)
			return nil
		}
		if o.Restored != restored {
			if err := m.systemctl(ctx, "try-restart", kubeletUnit); err != nil {
				return err
			}
			restored = o.Restored
		}
		if o.Step != protocol.StepJoin {
			return nil
		}
		// Right after its own commit, the desired state that it has still says so.
		c, o, err := m.link.fresh(ctx)
		if err != nil || o.Step != protocol.StepJoin || o.Restored != restored {
			return err
		}
		if err := m.systemctl(ctx, "try-restart", kubeletUnit); err != nil {
			return err
		}
		return c.Commit(ctx, protocol.Commit{Fence: o.Fence})
	}, m.desired)
}
