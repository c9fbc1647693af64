package agent

import (
	"context"
	"net/netip"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/agent/nodes"
	"github.com/kiln/kiln/bootstrap/node/firewall"
	"github.com/kiln/kiln/bootstrap/node/podnet"
	"github.com/kiln/kiln/bootstrap/node/sshd"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// access says who reaches the machine. It waits for nothing else, since it matters most on a machine that is stuck.
func (s *shared) access() control.List {
	members, followMembers := narrowed(s.memory, func(f facts) []netip.Addr { return f.EtcdMembers })
	logins, followLogins := narrowed(s.desired, func(o protocol.DesiredState) map[string][]string {
		if !named(o) {
			return nil
		}
		return o.Machine.Logins()
	})
	server := sshd.Installed()
	return control.List{
		followMembers, followLogins,
		&firewall.Keeper{Status: s.status, Desired: s.desired, Address: &s.address, EtcdMembers: members, Nodes: &s.nodes},
		// A new machine finds its address once Ignition has run, which may have brought keys.
		syncer{status: s.status, task: "keeping the SSH keys", triggers: []control.Trigger{logins, &s.address}, ensure: func(ctx context.Context) error {
			if !host.Exists(sshd.Program) {
				return nil
			}
			return server.Ensure(ctx, logins.Get())
		}},
	}
}

// guards has started once the machine's ports and the metadata service have their rules.
func (s *shared) guards(m manifests.Machine) control.List {
	guard := firewall.NewGuard(s.status, s.desired, &s.address)
	guarded, followGuarded := narrowed(&s.status.Report, func(r protocol.Report) bool { return r.Guarded })
	return control.List{
		followGuarded, control.When(guarded),
		control.Step(only(m.InKubernetes(), control.Step(guard.Hold), guard).Run),
		only(m.Plays(manifests.ControlPlane) || m.Plays(manifests.Etcd), etcdMemberList{memory: s.memory, desired: s.desired, report: &s.status.Report, list: listEtcdMembers}),
	}
}

// narrowed returns a part of an input, and the controller that keeps it up to date. The rest may change far more often.
func narrowed[T, Part any](in control.Input[T], part func(T) Part) (control.Input[Part], control.Controller) {
	var out control.Value[Part]
	out.Set(part(in.Get()))
	// A Step alone would hold up its list.
	return &out, control.List{control.Step(func(ctx context.Context) {
		_, _ = in.Await(ctx, func(v T) bool {
			out.Set(part(v))
			return false
		})
	})}
}

// etcdMemberList remembers etcd's members, whom the firewall admits whatever the rendezvous knows of them.
type etcdMemberList struct {
	memory  *memory
	desired desiredInput
	report  control.Input[protocol.Report]

	list func(context.Context, protocol.DesiredState) ([]netip.Addr, error)
}

func (l etcdMemberList) Run(ctx context.Context) {
	peers, followPeers := narrowed(l.desired, func(o protocol.DesiredState) protocol.DesiredState {
		return protocol.DesiredState{ControlPlanes: o.ControlPlanes, Etcd: o.Etcd}
	})
	up, followUp := narrowed(l.report, func(r protocol.Report) bool { return r.Serving || r.EtcdReady })
	control.List{followPeers, followUp}.Run(ctx)
	control.Repeat(ctx, func() (time.Duration, error) {
		o := l.desired.Get()
		if !up.Get() || len(o.Etcd) > 0 && !inOwnEtcd(o) {
			return control.Resync, nil
		}
		// Others report an etcd that does not answer.
		members, err := l.list(ctx, o)
		if err == nil {
			err = l.memory.remember(func(f *facts) { f.EtcdMembers = members })
		}
		return control.Resync, err
	}, peers, up)
}

func listEtcdMembers(ctx context.Context, o protocol.DesiredState) ([]netip.Addr, error) {
	etcd := etcdFromControlPlane(o, "")
	if inOwnEtcd(o) {
		etcd = etcdFromMember(o)
	}
	return etcd.Addresses(ctx)
}

// firewalled tells the firewall of the built-in pod network's peers, which spares a second watch of all Nodes.
type firewalled struct {
	nodes.Network
	admitted *firewall.Nodes
}

func (f firewalled) SetPeers(peers map[string]podnet.Member) {
	addresses := make(map[string]netip.Addr, len(peers))
	for name, p := range peers {
		addresses[name] = p.Address
	}
	f.admitted.List(addresses)
	f.Network.SetPeers(peers)
}

func (f firewalled) SetPeer(name string, p podnet.Member) bool {
	f.admitted.Set(name, p.Address)
	return f.Network.SetPeer(name, p)
}

// watchNodesForFirewall is for another pod network, with which only a firewall that denies needs the Nodes.
func (s *shared) watchNodesForFirewall(ctx context.Context, c *kube.Client) {
	needed := func(o protocol.DesiredState) bool {
		return o.Cluster.Network.Plugin != manifests.PluginBuiltin && o.Machine.Firewall.Denies()
	}
	for ctx.Err() == nil {
		if _, err := s.desired.Await(ctx, needed); err != nil {
			return
		}
		while, stop := s.desired.While(ctx, needed, nil)
		s.nodes.Watch(while, c, s.status)
		stop()
	}
}
