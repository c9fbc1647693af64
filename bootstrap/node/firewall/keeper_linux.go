package firewall

import (
	"context"
	"net/netip"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/firewall/gate"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// Keeper keeps the rules for the machine's own ports.
type Keeper struct {
	Status  *control.Status
	Desired control.Input[protocol.DesiredState]
	Address control.Input[netip.Addr]
	// EtcdMembers are those that etcd lists.
	EtcdMembers control.Input[[]netip.Addr]
	Nodes       *Nodes

	written written
}

// Run sets Guarded in the report once there are rules. They stay when the context ends.
func (k *Keeper) Run(ctx context.Context) {
	if _, err := k.Desired.Await(ctx, func(o protocol.DesiredState) bool { return o.Machine.IP.IsValid() }); err != nil {
		return
	}
	k.Status.Keep(ctx, "keeping the firewall", control.Resync, k.pass, k.Desired, k.Address, k.EtcdMembers, &k.Nodes.changes)
}

func (k *Keeper) pass(ctx context.Context) error {
	if k.written.stale() {
		k.written = written{}
	}
	o, own, members := k.Desired.Get(), k.Address.Get(), k.EtcdMembers.Get()
	if err := k.written.write(ctx, rules(o, own, members), k.Nodes.script(k.written == written{})); err != nil {
		return err
	}
	k.Status.Report.Update(func(r *protocol.Report) { r.Guarded = true })
	g := gate.Gate{Name: "kiln_firewall"}
	for _, p := range notForPods(o, members) {
		for _, peer := range p.from.subnets {
			if p.protocol == "tcp" {
				g.Closed = append(g.Closed, gate.Target{Address: peer.Addr(), First: p.ports.First, Last: p.ports.Last})
			}
		}
	}
	return setGate(g, o, own)
}
