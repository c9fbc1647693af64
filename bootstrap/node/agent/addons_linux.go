package agent

import (
	"context"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// addonApplier is an addons.Applier.
type addonApplier interface {
	Apply(context.Context, protocol.Addons) error
	Forgotten(context.Context) bool
}

// addonKeeper applies each revision of the add-ons that the rendezvous gives this control plane.
type addonKeeper struct {
	status *control.Status
	link   *link

	newApplier func() addonApplier
}

func (k addonKeeper) jobs(o protocol.DesiredState) []control.Job {
	if o.Addons == "" {
		return nil
	}
	return []control.Job{{ID: "add-ons " + o.Addons, Run: func(ctx context.Context) {
		for control.Sleep(ctx, control.FirstPause) {
			k.hold(ctx, k.newApplier(), o.Addons)
		}
	}}}
}

// hold applies the add-ons, and reports so until that must be done again.
func (k addonKeeper) hold(ctx context.Context, applier addonApplier, asked string) {
	var revision string
	if k.status.Until(ctx, "applying add-ons", func(ctx context.Context) error {
		c, err := k.link.client()
		if err != nil {
			return err
		}
		// Asked at each try, so that a control plane that is cut off cannot put back what another has replaced.
		wanted, err := c.Addons(ctx)
		if err != nil || wanted.Frozen {
			return err
		}
		revision = wanted.Revision
		return applier.Apply(ctx, wanted)
	}) != nil || revision != asked {
		return
	}
	k.status.Report.Update(func(r *protocol.Report) { r.Addons = revision })
	defer k.status.Report.Update(func(r *protocol.Report) { r.Addons = "" })
	for control.Sleep(ctx, control.Resync) {
		if applier.Forgotten(ctx) {
			return
		}
	}
}
