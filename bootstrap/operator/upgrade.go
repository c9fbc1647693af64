package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/operator/backup"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// offerEvery is how soon a member that has taken the lead gets an image file.
const offerEvery = 15 * time.Second

var (
	// ErrUpgradeStopped comes with a whole result, for an upgrade that has stopped unasked.
	ErrUpgradeStopped = errors.New("the upgrade has stopped")
	// ErrUpgradeBackup marks a failure that has left the cluster as it was.
	ErrUpgradeBackup = errors.New("taking the backup, before any change")
)

// UpgradeOptions say what an upgrade is to do.
type UpgradeOptions struct {
	// Request gets its image from Image, which is nil to follow or cancel the upgrade that is under way.
	Request protocol.UpgradeRequest
	Image   *Image
	// BackupDir gets a backup before an upgrade begins. It is empty for none.
	BackupDir string
	// Timeout is how long to follow the upgrade, or zero for to its end.
	Timeout time.Duration
}

// UpgradePlan is what Upgrade will do. Without Steps there is nothing.
type UpgradePlan struct {
	protocol.UpgradePlan
	// Disruptive is false for a plan that only follows, or cancels, an upgrade that is under way.
	Disruptive bool
	// BacksUp is true if Upgrade needs a lock for a backup.
	BacksUp bool

	options UpgradeOptions
}

// UpgradeResult is where an upgrade stands.
type UpgradeResult struct {
	protocol.UpgradePlan
	// Backup is the file that this run wrote.
	Backup string `json:"backup,omitempty"`
}

// PlanUpgrade uploads nothing.
func (c *Cluster) PlanUpgrade(ctx context.Context, o UpgradeOptions) (p UpgradePlan, err error) {
	if o.Request.DryRun = true; o.Image != nil {
		o.Request.Image = &o.Image.Image
	}
	if p.UpgradePlan, err = c.Rendezvous.Upgrade(ctx, o.Request); err != nil {
		return p, err
	}
	o.Request.DryRun = false
	begins := len(p.Steps) > 0 && !p.Rollout.UnderWay()
	p.Disruptive, p.BacksUp, p.options = begins || o.Request.Force, begins && o.BackupDir != "", o
	if p.BacksUp {
		if err := c.mayBackUp(); err != nil {
			return p, manifests.Inputf("%w; or run kiln backup there, and this with --no-backup", err)
		}
		p.Steps = slices.Insert(p.Steps, 0, "write a backup into "+o.BackupDir)
	}
	if begins && c.Manifest.Cluster.Network.Plugin == manifests.PluginBuiltin {
		p.Notes = append(p.Notes, c.policyNotes(ctx)...)
	}
	return p, nil
}

// Upgrade takes the backup, uploads an image file, starts the rollout and follows it.
func (c *Cluster) Upgrade(ctx context.Context, p UpgradePlan, to backup.Lock, report Reporter) (r UpgradeResult, err error) {
	o := p.options
	if p.BacksUp {
		if r.Backup, err = c.Backup(ctx, BackupPlan{Cluster: p.Cluster, options: BackupOptions{Dir: o.BackupDir}}, to, report); err != nil {
			return r, fmt.Errorf("%w: %w", ErrUpgradeBackup, err)
		}
	}
	if err := o.Image.upload(ctx, c.Rendezvous, report); err != nil {
		return r, err
	}
	r.UpgradePlan, err = c.Rendezvous.Upgrade(ctx, o.Request)
	if err == nil && r.Rollout.UnderWay() {
		r.UpgradePlan, err = c.followUpgrade(ctx, r.UpgradePlan, o, report)
	}
	switch {
	case err != nil:
	case r.Rollout.State == protocol.RolloutDone: // One that has stopped may be resumed with the same file.
		_, _ = c.Rendezvous.OfferImage(ctx, protocol.ImageOffer{}) // Else the next upgrade frees the disk.
	case r.Rollout.State == protocol.RolloutStopped && !o.Request.Cancel:
		err = fmt.Errorf("%w: %s. To go on, run kiln upgrade again, with this image or another", ErrUpgradeStopped, r.Rollout.Reason)
	}
	return r, err
}

func (c *Cluster) followUpgrade(parent context.Context, plan protocol.UpgradePlan, o UpgradeOptions, report Reporter) (protocol.UpgradePlan, error) {
	offered := time.Now()
	err := follower{
		what: "upgrade", advice: ", with --force to pass over disruption budgets, or run kiln upgrade --cancel", timeout: o.Timeout, every: time.Second,
		show: func(lines []string) {
			report.send(UpgradeProgress{lines, plan.Rollout.Done, plan.Rollout.Machines})
		},
	}.follow(parent, func(ctx context.Context) ([]string, bool, error) {
		next, err := c.Rendezvous.Upgrade(ctx, protocol.UpgradeRequest{DryRun: true})
		if err == nil && next.Rollout.UnderWay() && time.Since(offered) > offerEvery {
			err, offered = o.Image.upload(parent, c.Rendezvous, report), time.Now()
		}
		if err != nil {
			return nil, false, err
		}
		if !next.Rollout.Began.Equal(plan.Rollout.Began) {
			return nil, true, fmt.Errorf("the upgrade to %s has ended, and the rendezvous has gone on to something else; kiln status says what", plan.Rollout.ImageName())
		}
		lines := next.Rollout.Doing
		if plan = next; plan.Rollout.State == protocol.RolloutStopping {
			lines = append([]string{"stopping: " + plan.Rollout.Reason}, lines...)
		}
		return lines, !plan.Rollout.UnderWay(), nil
	})
	return plan, err
}
