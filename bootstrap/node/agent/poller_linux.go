package agent

import (
	"context"
	"net/netip"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// poller keeps the node enrolled, and its desired state fresh.
type poller struct {
	identity
	link    *link
	desired desiredInput

	awaitTicket func(context.Context) (protocol.Ticket, error)
	take        func(protocol.DesiredState) error
}

func (p poller) Run(ctx context.Context) {
	ticket, err := p.awaitTicket(ctx)
	if err != nil {
		return
	}
	if _, err := p.address.Await(ctx, netip.Addr.IsValid); err != nil {
		return
	}
	enrol := p.memory.Get().Identity.Certificate == ""
	for ctx.Err() == nil {
		_ = p.status.Until(ctx, "reaching the rendezvous", func(ctx context.Context) (err error) {
			defer func() {
				if code := protocol.CodeOf(err); code == protocol.CodeWipe || code == protocol.CodeHalt {
					dismiss(p.status, p.memory, code)
				}
			}()
			if enrol {
				if err := p.enrol(ctx, ticket); err != nil {
					return err
				}
				p.link.current.Store(nil)
			}
			err = p.poll(ctx, ticket)
			enrol = protocol.CodeOf(err) == protocol.CodeEnrolAgain
			return err
		})
	}
}

func (p poller) poll(ctx context.Context, t protocol.Ticket) error {
	revision := p.desired.Get().Revision
	c, err := p.link.client()
	if err != nil {
		if c, err = p.connect(t); err != nil {
			return err
		}
		p.link.current.Store(&c)
		revision = ""
	}
	o, err := c.Poll(ctx, revision)
	if err != nil {
		return err
	}
	if time.Until(o.Time).Abs() > clockSlack {
		// The answer may have lain in a buffer while the machine was paused. One
		// that comes at once tells the time.
		asked := time.Now()
		if o, err = c.Poll(ctx, ""); err != nil {
			return err
		}
		if time.Since(asked) < clockSlack/2 {
			p.setClock(time.Until(o.Time))
		}
	} else {
		p.setClock(0)
	}
	o.Time = time.Time{}
	return p.take(o)
}

// dismiss notes a dismissal on the disk, so that no reboot undoes it.
func dismiss(status *control.Status, m *memory, fate protocol.Code) {
	status.Outcome("noting the dismissal", m.remember(func(f *facts) { f.Dismissed = fate }))
}
