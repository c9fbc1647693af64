package agent

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// addressFinder prefers the address that the node was admitted with, for as long as it has it.
type addressFinder struct {
	status  *control.Status
	desired desiredInput
	address *control.Value[netip.Addr]

	awaitTicket func(context.Context) (protocol.Ticket, error)
	linkOf      func(netip.Addr) (net.Interface, error)
	choose      func(link string, subnet netip.Prefix) (netip.Addr, error)
}

func (f addressFinder) Run(ctx context.Context) {
	o := f.desired.Get()
	from := o.Machine.IPFrom
	if !named(o) {
		ticket, err := f.awaitTicket(ctx)
		if err != nil {
			return
		}
		from = ticket.IPFrom
	}
	find := func(context.Context) error {
		address := f.desired.Get().Machine.IP
		if _, err := f.linkOf(address); err != nil {
			if address, err = f.choose(from.Interface, from.Subnet); err != nil {
				return err
			}
		}
		f.address.Set(address)
		f.status.Report.Update(func(r *protocol.Report) { r.Address = address })
		return nil
	}
	// DHCP is usually a moment behind, which is no failure.
	for start := time.Now(); find(ctx) != nil && time.Since(start) < control.Resync; {
		if !control.Sleep(ctx, control.FirstPause) {
			return
		}
	}
	f.status.Keep(ctx, "finding the machine's address", 10*time.Second, find, f.desired)
}
