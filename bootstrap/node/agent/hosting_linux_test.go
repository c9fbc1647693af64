package agent

import (
	"context"
	"net/netip"
	"testing"
	"testing/synctest"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

func TestHostingGoesByUserDataAndThenByTheRendezvous(t *testing.T) {
	elsewhere := []string{"https://192.0.2.10:7443"}
	for name, c := range map[string]struct {
		ticket bool
		told   protocol.Whereabouts
		want   string
	}{
		"a worker":         {false, protocol.Whereabouts{URLs: elsewhere}, ""},
		"before kiln up":   {true, protocol.Whereabouts{}, "run"},
		"moving in":        {false, protocol.Whereabouts{URLs: elsewhere, Host: true}, "run"},
		"moved out":        {true, protocol.Whereabouts{URLs: elsewhere, MovedOut: true}, "erase"},
		"under kiln serve": {false, protocol.Whereabouts{}, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			var (
				memory  control.Value[facts]
				address control.Value[netip.Addr]
				did     control.Value[string]
			)
			memory.Set(facts{DesiredState: lasting(protocol.DesiredState{Rendezvous: c.told})})
			address.Set(netip.MustParseAddr("192.0.2.11"))
			h := rendezvousHost{
				status: new(control.Status), memory: &memory, address: &address,
				awaitTicket: func(context.Context) (protocol.Ticket, error) { return protocol.Ticket{Host: c.ticket}, nil },
				run:         func(context.Context, protocol.HostConfig) error { did.Set("run"); return nil },
				erase:       func(context.Context) error { did.Set("erase"); return nil },
			}
			go h.Run(t.Context())
			if synctest.Wait(); did.Get() != c.want || h.status.Report.Get().Whereabouts != c.told.Digest() {
				t.Errorf("%s: it did %q, and reports %+v", name, did.Get(), h.status.Report.Get())
			}
		})
	}
}
