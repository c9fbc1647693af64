package firewall

import (
	"context"
	"net/netip"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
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
	err := k.written.write(ctx, rules(k.Desired.Get(), k.Address.Get(), k.EtcdMembers.Get()), k.Nodes.script(k.written == written{}))
	if err == nil {
		k.Status.Report.Update(func(r *protocol.Report) { r.Guarded = true })
	}
	return err
}
