package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// executor does the work inside the cluster that the rendezvous gives this control plane.
// It may give any of it to another at any time, which ends that job's context.
type executor struct {
	received desiredInput
	workers  []worker
}

// worker is one kind of such work.
type worker interface {
	jobs(protocol.DesiredState) []control.Job
}

func (e executor) Run(ctx context.Context) {
	control.Jobs(ctx, e.received, func(o protocol.DesiredState) (all []control.Job) {
		for _, w := range e.workers {
			all = append(all, w.jobs(o)...)
		}
		return all
	})
}

// nodeSteps does the steps that concern other nodes, in passes that say what they still wait for.
type nodeSteps struct {
	status *control.Status
	link   *link
	// busy has room for one pass. Two drains at once could each leave CoreDNS to the other's node.
	busy chan struct{}
}

// nodeStep is a step of a removal or of an upgrade.
type nodeStep struct {
	// task names the node, since steps run side by side and each shows its own failure.
	task     string
	interval time.Duration
	asked    func(protocol.DesiredState) bool
	pass     func(context.Context, protocol.DesiredState) (waiting string, err error)
	report   func(ctx context.Context, c rendezvous, waiting string) error
}

// repeat goes on after the step is done, until the rendezvous has taken that.
func (n nodeSteps) repeat(ctx context.Context, s nodeStep) {
	n.status.Keep(ctx, s.task, s.interval, func(ctx context.Context) error {
		select {
		case n.busy <- struct{}{}:
			defer func() { <-n.busy }()
		case <-ctx.Done():
			return nil
		}
		// A stale drain could follow another control plane's uncordon, and a stale
		// removal delete the replacement that has taken the name.
		c, o, err := n.link.fresh(ctx)
		if err != nil || !s.asked(o) {
			return err
		}
		waiting, err := s.pass(ctx, o)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			waiting = err.Error()
		}
		return errors.Join(err, s.report(ctx, c, waiting))
	})
}

func unknownStep[S ~string](step S) error {
	return fmt.Errorf("this image's Kiln does not know the step %q", step)
}
