package agent

import (
	"context"
	"log/slog"

	"github.com/kiln/kiln/bootstrap/node/slot"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

// openSlots does not fail: a machine without slots cannot be upgraded, and is none the worse.
func (a *agent) openSlots() {
	slots, err := slot.Open()
	if err != nil {
		slog.Warn("this machine cannot be upgraded: " + err.Error())
		return
	}
	a.slots = slots
}

// readSlots puts the booted image into the report.
func (a *agent) readSlots() error {
	if a.slots == nil {
		return nil
	}
	slots, err := a.slots.Status()
	if err == nil {
		a.report.update(func(r *protocol.Report) {
			r.Booted = protocol.Booted{Slots: slots, Kubernetes: a.image.Kubernetes, Etcd: a.image.Components[osimage.Etcd]}
		})
	}
	return err
}

// keepTrial keeps an image that is on trial once the machine does all its duties. It needs no rendezvous.
func (a *agent) keepTrial(ctx context.Context) {
	if a.until(ctx, "reading the slots", func(context.Context) error { return a.readSlots() }) != nil {
		return
	}
	var noted string
	a.keep(ctx, "keeping the new image", resync, func(context.Context) error {
		r := a.report.get()
		if !r.Booted.OnTrial {
			return nil
		}
		if why := unready(r, a.orders.get()); why != "" {
			if why == noted {
				return nil
			}
			noted = why
			return a.slots.Note(why)
		}
		if err := a.slots.Keep(); err != nil {
			return err
		}
		slog.Info("kept the new image")
		return a.readSlots()
	}, &a.report)
}
