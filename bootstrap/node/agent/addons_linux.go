package agent

import (
	"context"
	"errors"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/addons"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/node/daemons"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// runAddons applies each revision of the add-ons that the rendezvous gives this control plane.
func (a *agent) runAddons(ctx context.Context, admin *kube.Client) {
	for sleep(ctx, firstPause) {
		o, err := a.orders.await(ctx, func(o protocol.DesiredState) bool { return o.Addons != "" })
		if err != nil {
			return
		}
		current, stop := a.orders.while(ctx, func(now protocol.DesiredState) bool { return now.Addons == o.Addons }, errors.New("the add-ons have changed"))
		a.holdAddons(current, addons.NewApplier(admin, o.Machine.Name, containerd.Rename(a.image, o.Cluster.ImageRepository), time.Now))
		stop()
	}
}

// holdAddons applies the add-ons, and reports so until that must be done again.
func (a *agent) holdAddons(ctx context.Context, applier *addons.Applier) {
	var revision string
	if a.until(ctx, "applying add-ons", func(ctx context.Context) error {
		c, err := a.client()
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
	}) != nil || revision != a.orders.get().Addons {
		return
	}
	a.report.update(func(r *protocol.Report) { r.Addons = revision })
	defer a.report.update(func(r *protocol.Report) { r.Addons = "" })
	for sleep(ctx, resync) {
		if applier.Forgotten(ctx) {
			return
		}
	}
}

// runNFS follows only what concerns the exports, since reloading them stalls the clients for a moment.
func (a *agent) runNFS(ctx context.Context) {
	var concern value[protocol.DesiredState]
	narrow := func(context.Context) error {
		var o protocol.DesiredState
		all := a.orders.get()
		o.Cluster.NFS, o.NFSClients = all.Cluster.NFS, all.NFSClients
		concern.set(o)
		return nil
	}
	_ = narrow(ctx)
	go a.keep(ctx, "reading the NFS volumes", resync, narrow, &a.orders)
	a.keep(ctx, "exporting NFS volumes", 10*resync, func(ctx context.Context) error { return daemons.EnsureNFS(ctx, concern.get()) }, &concern)
}
