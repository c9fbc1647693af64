package firewall

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

func underlay(hosts ...int) (all []netip.Addr) {
	for _, n := range hosts {
		all = append(all, netip.MustParseAddr(fmt.Sprint("192.0.2.", n)))
	}
	return all
}

func stateFor(body string, runs ...manifests.Duty) protocol.DesiredState {
	m := must.Get(manifests.Parse("cluster.yaml", []byte("apiVersion: kiln/v1\nname: demo\n"+body), nil))
	o := protocol.DesiredState{Cluster: m.Cluster, Machine: must.Get(m.ForRole("worker"))}
	o.Machine.Runs, o.Machine.IP = runs, underlay(1)[0]
	return o
}

// site has the machine under test at .1, with a pod. Its peer is at .2, and a stranger at .99.
type site struct {
	machine, pod, peer, stranger box
	desired                      control.Value[protocol.DesiredState]
	members                      control.Value[[]netip.Addr]
	keeper                       *Keeper
}

func newSite(t *testing.T) *site {
	s := &site{stranger: newBox(t)}
	s.stranger.bridge("switch", "192.0.2.99/24", "2001:db8::99/64")
	s.machine = s.stranger.plug("switch", "port1", "192.0.2.1/24", "192.0.2.100/24", "2001:db8::1/64", "192.0.2.99", "2001:db8::99")
	s.peer = s.stranger.plug("switch", "port2", "192.0.2.2/24")
	s.machine.bridge("cni0", "10.233.64.1/24")
	s.pod = s.machine.plug("cni0", "veth1", "10.233.64.2/24", "10.233.64.1")
	s.machine.do(func() error {
		return host.Nft(t.Context(), `table ip proxy {
			chain in { type nat hook prerouting priority dstnat; tcp dport 30001 dnat to 10.233.64.2:80; tcp dport 30002 dnat to 192.0.2.1:9101; tcp dport 30003 dnat to 192.0.2.1:2379; }
			chain out { type nat hook postrouting priority srcnat; ip saddr 10.233.64.0/24 masquerade; }
		}`)
	})
	s.restart()
	return s
}

func (s *site) restart() {
	s.keeper = &Keeper{Status: &control.Status{}, Desired: &s.desired, Address: &control.Value[netip.Addr]{}, EtcdMembers: &s.members, Nodes: &Nodes{}}
}

func (s *site) settle() {
	s.machine.t.Helper()
	s.machine.do(func() error { return s.keeper.pass(s.machine.t.Context()) })
}

func TestTheTunnelAdmitsOnlyNodes(t *testing.T) {
	s := newSite(t)
	s.desired.Set(stateFor("", manifests.Worker))
	s.machine.listen("192.0.2.1:4789", "192.0.2.100:4789", "[2001:db8::1]:4789")
	s.peer.listen("192.0.2.2:4789")
	s.stranger.listen("192.0.2.99:4789")
	s.keeper.Nodes.List(map[string]netip.Addr{"old": underlay(2)[0], "new": underlay(2)[0], "unborn": {}})
	s.settle()
	s.peer.want("192.0.2.1:4789/udp", "!192.0.2.100:4789/udp")
	s.stranger.want("!192.0.2.1:4789/udp", "![2001:db8::1]:4789/udp", "192.0.2.1:4789")
	s.pod.want("!192.0.2.1:4789/udp", "!192.0.2.2:4789/udp", "192.0.2.99:4789/udp")
	s.machine.want("192.0.2.2:4789/udp")

	s.keeper.Nodes.Set("old", netip.Addr{})
	s.settle()
	s.peer.want("192.0.2.1:4789/udp")
	s.keeper.Nodes.Set("new", underlay(99)[0])
	s.settle()
	s.peer.want("!192.0.2.1:4789/udp")
	s.stranger.want("192.0.2.1:4789/udp")

	// Pods that outlive kiln-boot keep their network while the API is away.
	s.restart()
	s.settle()
	s.stranger.want("192.0.2.1:4789/udp")
	s.keeper.Nodes.List(map[string]netip.Addr{"new": underlay(2)[0]})
	s.settle()
	s.stranger.want("!192.0.2.1:4789/udp")

	s.machine.do(func() error { return host.Nft(t.Context(), portsTable.deletion()) })
	s.keeper.written.at = time.Now().Add(-control.Resync)
	s.settle()
	s.peer.want("192.0.2.1:4789/udp")
	s.stranger.want("!192.0.2.1:4789/udp")
}

func TestWireGuardsPortIsClosedOnlyWhileItIsUsed(t *testing.T) {
	s := newSite(t)
	s.machine.listen("192.0.2.1:51820")
	s.keeper.Nodes.List(map[string]netip.Addr{"peer": underlay(2)[0]})
	for manifest, forStrangers := range map[string]string{"": "", "cluster: {network: {encryption: wireguard}}": "!"} {
		s.desired.Set(stateFor(manifest, manifests.Worker))
		s.settle()
		s.peer.want("192.0.2.1:51820/udp")
		s.stranger.want(forStrangers + "192.0.2.1:51820/udp")
	}
}

func TestOnlyNodesReachTheLoadBalancersSpeaker(t *testing.T) {
	s := newSite(t)
	s.machine.listen("192.0.2.1:7946")
	s.keeper.Nodes.List(map[string]netip.Addr{"peer": underlay(2)[0]})
	for _, policy := range []string{"allow", "deny"} {
		s.desired.Set(stateFor("image: {addons: [load-balancer]}\ncluster: {addons: {load-balancer: {addresses: [192.0.2.200]}}, node: {firewall: {default: "+policy+"}}}", manifests.Worker))
		s.settle()
		s.peer.want("192.0.2.1:7946", "192.0.2.1:7946/udp")
		s.stranger.want("!192.0.2.1:7946", "!192.0.2.1:7946/udp")
	}
}

func TestEtcdAdmitsItsClientsAndItsMembers(t *testing.T) {
	s := newSite(t)
	o := stateFor("", manifests.ControlPlane)
	s.machine.listen("192.0.2.1:2379", "192.0.2.1:2380")
	s.peer.listen("192.0.2.2:2379")
	// An older rendezvous names no clients.
	s.desired.Set(o)
	s.settle()
	s.peer.want("192.0.2.1:2379")

	o.EtcdClients = underlay(1, 2)
	s.desired.Set(o)
	s.settle()
	s.peer.want("192.0.2.1:2379", "192.0.2.1:2380")
	s.stranger.want("!192.0.2.1:2379", "!192.0.2.1:2380", "!192.0.2.1:30003")
	s.pod.want("!192.0.2.1:2379", "!192.0.2.2:2379")
	s.machine.want("192.0.2.1:2379", "192.0.2.2:2379")

	o.EtcdClients = underlay(1)
	s.desired.Set(o)
	s.members.Set(underlay(1, 2))
	s.settle()
	s.peer.want("192.0.2.1:2380")
	s.members.Set(underlay(1))
	s.settle()
	s.peer.want("!192.0.2.1:2380")
}

func TestDenyLeavesWhatTheClusterNeedsAndWhatIsAllowed(t *testing.T) {
	s := newSite(t)
	s.machine.listen("192.0.2.1:6443", "192.0.2.1:10250", "192.0.2.1:2049", "192.0.2.1:9000", "192.0.2.1:9100", "192.0.2.1:9101", "[2001:db8::1]:9100", "[2001:db8::1]:9101")
	s.pod.listen("10.233.64.2:80")
	s.stranger.listen("192.0.2.99:7443", "[2001:db8::99]:7443")
	s.keeper.Nodes.List(map[string]netip.Addr{"peer": underlay(2)[0]})
	apply := func(cluster string) {
		o := stateFor("cluster: "+cluster, manifests.ControlPlane, manifests.LB, manifests.NFS)
		o.EtcdClients, o.NFSClients, o.Cluster.Endpoint.Mode = underlay(1), underlay(2), manifests.EndpointVIP
		s.desired.Set(o)
		s.settle()
		s.machine.want("192.0.2.99:7443", "192.0.2.99:7443/udp", "[2001:db8::99]:7443", "192.0.2.1:9000")
		s.pod.want("192.0.2.99:7443", "192.0.2.1:6443", "192.0.2.1:10250")
	}
	apply("{node: {firewall: {default: deny}}}")
	s.stranger.want("192.0.2.1:6443", "!192.0.2.1:10250", "!192.0.2.1:2049", "!192.0.2.1:9100", "!192.0.2.1:9100/udp", "![2001:db8::1]:9100", "!192.0.2.1:30001", "!192.0.2.1:30002")
	s.peer.want("192.0.2.1:10250", "192.0.2.1:2049", "!192.0.2.1:9100", "!192.0.2.1:9000")
	s.pod.want("!192.0.2.1:9101", "!192.0.2.1:30002")

	apply(`{node: {firewall: {default: deny, allow: [{port: 9000-9100, from: [192.0.2.64/26, 192.0.2.99/32, "2001:db8::/32"]}, {port: 9101, protocol: udp}, {port: 30001-30002}, {port: 1, protocol: sctp}]}}}`)
	s.stranger.want("192.0.2.1:9000", "192.0.2.1:9100", "[2001:db8::1]:9100", "!192.0.2.1:9100/udp", "!192.0.2.1:9101", "![2001:db8::1]:9101", "192.0.2.1:9101/udp", "192.0.2.1:30001", "192.0.2.1:30002")
	s.peer.want("!192.0.2.1:9100", "192.0.2.1:9101/udp")

	apply("{network: {plugin: none}, node: {firewall: {default: deny}}}")
	s.peer.want("192.0.2.1:9100/udp", "!192.0.2.1:9000")
	s.stranger.want("!192.0.2.1:9100/udp")

	apply("{}")
	s.stranger.want("192.0.2.1:10250", "192.0.2.1:9101", "192.0.2.1:30001", "!192.0.2.1:9000")
}

func TestOneNodesChangeIsOneElement(t *testing.T) {
	all := map[string]netip.Addr{}
	for i := range 5000 {
		all[fmt.Sprint(i)] = netip.AddrFrom4([4]byte{198, 18, byte(i >> 8), byte(i)})
	}
	var n Nodes
	n.List(all)
	n.script(false)
	woken := n.changes.Get()
	if n.Set("7", all["7"]); n.changes.Get() != woken || n.script(false) != "" {
		t.Error("a heartbeat makes work")
	}
	if n.Set("new", underlay(1)[0]); strings.Count(n.script(false), "\n") != 2 {
		t.Error("a new Node is not one element of each map")
	}
}

func TestOnlyTheNodeItselfReachesTheClustersNFSServer(t *testing.T) {
	s := newSite(t)
	s.peer.listen("192.0.2.2:2049")
	s.stranger.listen("192.0.2.99:2049")
	for manifest, forPods := range map[string]string{"": "!", "cluster: {node: {firewall: {allow: [{port: 2049}]}}}": ""} {
		o := stateFor(manifest, manifests.Worker)
		o.NFSServer = underlay(2)[0]
		s.desired.Set(o)
		s.settle()
		s.machine.want("192.0.2.2:2049")
		s.pod.want(forPods+"192.0.2.2:2049", "192.0.2.99:2049")
	}
}
