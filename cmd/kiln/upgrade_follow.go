package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// offerEvery is how soon a member that has taken the lead gets an image file.
const offerEvery = 15 * time.Second

// upgradeFollower starts a rollout and watches it.
type upgradeFollower struct {
	cmd     *cobra.Command
	op      operator
	timeout time.Duration
	// offer gives the rendezvous what it lacks of an image file.
	offer func() error
}

func (f upgradeFollower) start(request protocol.UpgradeRequest) (protocol.UpgradePlan, error) {
	if err := f.offer(); err != nil {
		return protocol.UpgradePlan{}, err
	}
	plan, err := f.op.Upgrade(f.cmd.Context(), request)
	if err == nil && plan.Rollout.UnderWay() {
		plan, err = f.follow(plan)
	}
	// One that has stopped may be resumed with the same file.
	if err == nil && plan.Rollout.State == protocol.RolloutDone {
		_, _ = f.op.OfferImage(f.cmd.Context(), protocol.ImageOffer{}) // Else the next upgrade frees the disk.
	}
	return plan, err
}

func (f upgradeFollower) follow(plan protocol.UpgradePlan) (protocol.UpgradePlan, error) {
	began, offered := time.Now(), time.Now()
	err := follower{
		what: "upgrade", advice: ", with --force to pass over disruption budgets, or run kiln upgrade --cancel", timeout: f.timeout, every: time.Second,
		show: func(line string) {
			fmt.Fprintf(f.cmd.ErrOrStderr(), "%7s  %d/%d  %s\n", age(time.Since(began)), plan.Rollout.Done, plan.Rollout.Machines, line)
		},
	}.follow(f.cmd.Context(), func(ctx context.Context) ([]string, bool, error) {
		next, err := f.op.Upgrade(ctx, protocol.UpgradeRequest{DryRun: true})
		if err == nil && next.Rollout.UnderWay() && time.Since(offered) > offerEvery {
			err, offered = f.offer(), time.Now()
		}
		if err != nil {
			return nil, false, err
		}
		if !next.Rollout.Began.Equal(plan.Rollout.Began) {
			return nil, true, fmt.Errorf("the upgrade to %s has ended, and the rendezvous has gone on to something else; kiln status says what", plan.Rollout.Digest)
		}
		lines := next.Rollout.Doing
		if plan = next; plan.Rollout.State == protocol.RolloutStopping {
			lines = append([]string{"stopping: " + plan.Rollout.Reason}, lines...)
		}
		return lines, !plan.Rollout.UnderWay(), nil
	})
	return plan, err
}

// formatRollout is empty for a cluster that has had no upgrade.
func formatRollout(r protocol.Rollout, indent string) string {
	if r.State == "" {
		return ""
	}
	text := fmt.Sprintf("%supgrade to %.19s (Kubernetes %s) %s: %d of %d machines done", indent, r.Digest, r.Kubernetes, r.State, r.Done, r.Machines)
	if r.UnderWay() {
		text += fmt.Sprintf(", %d at their turn, %d staged", r.Busy, r.Staged)
	}
	for _, line := range slices.Concat([]string{r.Reason}, r.Doing) {
		if line != "" {
			text += "\n  " + indent + line
		}
	}
	return text + "\n"
}
