package agent

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// cardPatience is how long a slow card may take to get its address after another has got one.
const cardPatience = 15 * time.Second

// addressFinder prefers the address that the node was admitted with, for as long as it has it.
type addressFinder struct {
	status  *control.Status
	memory  control.Input[facts]
	desired desiredInput
	address *control.Value[netip.Addr]

	awaitTicket func(context.Context) (protocol.Ticket, error)
	linkOf      func(netip.Addr) (net.Interface, error)
	choose      func(link string, subnet netip.Prefix) (netip.Addr, error)
	// anyCardAwaited may bring the admitted address back, and betterCardAwaited a better first one.
	anyCardAwaited, betterCardAwaited func() bool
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
	from = cmp.Or(from, manifests.IPFrom{Subnet: f.memory.Get().Instance.Private})
	find := func(ctx context.Context) error {
		address, err := f.settled(ctx, from)
		if err == nil {
			f.address.Set(address)
			f.status.Report.Update(func(r *protocol.Report) { r.Address = address })
		}
		return err
	}
	// DHCP is usually a moment behind, which is no failure.
	for start := time.Now(); find(ctx) != nil && time.Since(start) < control.Resync; {
		if !control.Sleep(ctx, control.FirstPause) {
			return
		}
	}
	f.status.Keep(ctx, "finding the machine's address", 10*time.Second, find, f.desired)
}

// settled does not take a new address while another card may yet bring a better one, or the choice would go by whose lease came first.
func (f addressFinder) settled(ctx context.Context, from manifests.IPFrom) (netip.Addr, error) {
	for start := time.Now(); ; {
		admitted := f.desired.Get().Machine.IP
		if _, err := f.linkOf(admitted); err == nil {
			return admitted, nil
		}
		// Asked first, so that no lease can come unseen between the two.
		awaited := from == manifests.IPFrom{} && (admitted.IsValid() && f.anyCardAwaited() || !admitted.IsValid() && f.betterCardAwaited())
		address, err := f.choose(from.Interface, from.Subnet)
		if err != nil || !awaited || address == f.address.Get() || time.Since(start) >= cardPatience || !control.Sleep(ctx, control.FirstPause) {
			return address, err
		}
	}
}
