package operator

import (
	"context"
	"errors"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// ApplyStoppedAdvice says how to go on after an apply has stopped.
const ApplyStoppedAdvice = "Fix the manifest, or put the old one back, and run kiln apply again."

// PlanApply says what the request's manifest would change. A plan with Consent deletes something.
func (c *Cluster) PlanApply(ctx context.Context, r protocol.ChangeRequest) (protocol.ChangePlan, error) {
	r.DryRun = true
	return c.Rendezvous.Change(ctx, r)
}

// Apply starts the rollout. The rendezvous refuses it if it would now delete other things than the plan does.
func (c *Cluster) Apply(ctx context.Context, r protocol.ChangeRequest, plan protocol.ChangePlan) error {
	r.DryRun, r.Consent = false, plan.Consent
	_, err := c.Rendezvous.Change(ctx, r)
	return err
}

// FollowApply returns where the rollout last stood: once no live machine is behind or, without wait, at the first answer.
func (c *Cluster) FollowApply(ctx context.Context, wait bool, timeout time.Duration, report Reporter) (last protocol.ChangeStatus, err error) {
	var after string
	f := follower{what: "rollout", timeout: timeout, every: 500 * time.Millisecond, show: func(lines []string) { report.send(Progress{lines}) }}
	err = f.follow(ctx, func(ctx context.Context) ([]string, bool, error) {
		status, err := c.Rendezvous.Status(ctx, after)
		if err != nil {
			return nil, false, err
		}
		if last, after = status.Change, status.Revision; last.Stopped != "" {
			return nil, true, errors.New("the rollout stopped at " + last.Stopped + "\n" + ApplyStoppedAdvice)
		}
		return last.Progress, last.Behind == 0 || !wait, nil
	})
	return last, err
}
