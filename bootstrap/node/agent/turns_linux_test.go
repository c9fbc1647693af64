package agent

import (
	"context"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

func TestTurnsAtTheVirtualIP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			memory  control.Value[facts]
			address control.Value[netip.Addr]
			holder  control.Value[string]
			turns   control.Value[int]
		)
		address.Set(at(1))
		holder.Set("a running cluster")
		go vipTurns{
			status: new(control.Status), memory: &memory, address: &address,
			awaitTicket: func(context.Context) (protocol.Ticket, error) { return protocol.Ticket{VirtualIP: at(5)}, nil },
			holder:      func(_, _ netip.Addr) (string, error) { return holder.Get(), nil },
			hold: func(context.Context, netip.Addr, netip.Addr, time.Duration) error {
				turns.Set(turns.Get() + 1)
				return nil
			},
		}.Run(t.Context())
		want := func(when string, span time.Duration, some bool) {
			turns.Set(0)
			if time.Sleep(span); turns.Get() > 0 != some {
				t.Errorf("%s it took %d turns", when, turns.Get())
			}
		}
		want("while another held it", time.Minute, false)
		holder.Set("")
		want("while the cluster changed its holder", 20*time.Second, false)
		want("when it was free", time.Minute, true)
		memory.Update(func(f *facts) { f.Identity.Certificate = "enrolled" })
		want("once enrolled", time.Minute, false)
	})
}
