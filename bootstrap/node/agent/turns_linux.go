package agent

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	vipTurn = 3 * time.Second
	// vipRespect outlasts a running cluster's change of holder.
	vipRespect = 30 * time.Second
)

// vipTurns holds the virtual IP for a moment whenever nobody does, until the machine has enrolled. So kiln up finds each control plane there.
type vipTurns struct {
	status  *control.Status
	memory  control.Input[facts]
	address control.Input[netip.Addr]

	awaitTicket func(context.Context) (protocol.Ticket, error)
	holder      func(own, vip netip.Addr) (string, error)
	hold        func(ctx context.Context, own, vip netip.Addr, span time.Duration) error
}

func (v vipTurns) Run(ctx context.Context) {
	ticket, err := v.awaitTicket(ctx)
	if err != nil || !ticket.VirtualIP.IsValid() {
		return
	}
	own, err := v.address.Await(ctx, netip.Addr.IsValid)
	if err != nil {
		return
	}
	var (
		last             string
		since, notBefore time.Time
	)
	enrolled := func() bool { return v.memory.Get().Identity.Certificate != "" }
	_ = v.status.Until(ctx, "taking turns at the virtual IP", func(ctx context.Context) error {
		// The first wait lets a machine enrol that has a running cluster to join.
		for wait := vipTurn; control.Sleep(ctx, wait+rand.N(vipTurn/2)) && !enrolled(); {
			holder, err := v.holder(own, ticket.VirtualIP)
			if err != nil {
				return err
			}
			if wait = 0; holder != last {
				last, since = holder, time.Now()
			}
			switch {
			case holder != "" && time.Since(since) > 2*vipTurn:
				notBefore = time.Now().Add(vipRespect)
			case holder == "" && time.Now().After(notBefore):
				if err := v.hold(ctx, own, ticket.VirtualIP, vipTurn); err != nil {
					return err
				}
				wait = 2 * vipTurn
			}
		}
		return nil
	})
}
