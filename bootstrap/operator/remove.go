package operator

import (
	"context"
	"fmt"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// RemovalPlan is what a removal has yet to do.
type RemovalPlan struct {
	protocol.RemovalPlan
	// Destructive is false for a plan that cancels, or only follows a removal that is under way.
	Destructive bool

	request protocol.RemoveRequest
}

// PlanRemoval ties the request to the machine that has the name now.
func (c *Cluster) PlanRemoval(ctx context.Context, r protocol.RemoveRequest) (RemovalPlan, error) {
	r.DryRun = true
	plan, err := c.Rendezvous.Remove(ctx, r)
	r.DryRun, r.Key = false, plan.Key
	return RemovalPlan{plan, !r.Cancel && (plan.Progress == "" || r.Force), r}, err
}

// Remove starts the removal, and follows it to its end.
func (c *Cluster) Remove(ctx context.Context, plan RemovalPlan, timeout time.Duration, report Reporter) (last protocol.RemovalPlan, err error) {
	request := plan.request
	err = follower{
		what: "removal", advice: ", with --force to pass over disruption budgets, or with --cancel", timeout: timeout, every: 500 * time.Millisecond,
		show: func(lines []string) { report.send(Progress{lines}) },
	}.follow(ctx, func(context.Context) (_ []string, _ bool, err error) {
		// The timeout must not cut short the request that starts it.
		if last, err = c.Rendezvous.Remove(ctx, request); err != nil || last.Done {
			return nil, err == nil, err
		}
		if request.DryRun = true; last.Progress == "" {
			return nil, true, fmt.Errorf("the removal of %s was cancelled", last.Name)
		}
		return []string{last.Progress}, false, nil
	})
	return last, err
}
