// Package firewall decides who reaches a machine's ports, and keeps pods from a cloud's metadata service.
// Its rules stay in the kernel whatever becomes of kiln-boot. None of them holds back what the machine
// itself sends, or the answers to that, so no setting can cut it off from the rendezvous.
package firewall

import (
	"net/netip"
	"slices"

	"github.com/kiln/kiln/bootstrap/node/metrics"
	"github.com/kiln/kiln/bootstrap/node/podnet"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// port is one that the cluster itself uses.
type port struct {
	match
	// here says whether this machine has it.
	here bool
	from sources
	// closed shuts out all others, even where the firewall's default is allow.
	closed bool
}

// ports are Kiln's own. members are those that etcd lists.
func ports(o protocol.DesiredState, members []netip.Addr) []port {
	m, network := o.Machine, o.Cluster.Network
	node, builtin, plane := m.InKubernetes(), network.Plugin == manifests.PluginBuiltin, m.Plays(manifests.ControlPlane)
	var planes []netip.Prefix
	for _, p := range o.ControlPlanes {
		planes = append(planes, single(p.Address))
	}
	cluster := sources{nodes: true, subnets: slices.Concat(planes, podnet.Ranges(network))}
	var scraped []port
	for _, target := range metrics.Targets(o) {
		// A machine that is no Node does not know the Nodes, and the port asks for a token anyway.
		scraped = append(scraped, port{tcp(target.Port), node, cluster, false}, port{tcp(target.Port), !node, anyone, false})
	}
	return append(scraped, []port{
		{udp(podnet.TunnelPort), node && builtin, sources{nodes: true}, true},
		{udp(podnet.WireGuardPort), node && network.Encrypted(), sources{nodes: true}, true},
		// A revoked member stays a peer until it is removed, since the quorum may need it. Without
		// EtcdClients the rendezvous is older than this node, and would never name a machine that is joining.
		{match{"tcp", manifests.Ports{First: 2379, Last: 2380}}, len(o.EtcdClients) > 0, sources{subnets: hosts(slices.Concat(o.EtcdClients, members))}, true},
		// The load balancer's speakers tell each other which of them live.
		{tcp(7946), node && o.Cluster.HasLoadBalancer(), sources{nodes: true}, true},
		{udp(7946), node && o.Cluster.HasLoadBalancer(), sources{nodes: true}, true},
		// HAProxy's statistics.
		{tcp(9000), m.Plays(manifests.LB), sources{}, true},

		{tcp(protocol.APIPort), plane || m.Plays(manifests.LB), anyone, false},
		// A hosted rendezvous and its store, which must not need each other to learn whom to admit.
		{match{"tcp", manifests.Ports{First: protocol.RendezvousPort, Last: protocol.PeerPort}}, plane, anyone, false},
		// The kubelet, and kube-proxy's health for a cloud's load balancers.
		{tcp(10250), node, cluster, false},
		{tcp(10256), node, anyone, false},
		{match{protocol: "vrrp"}, plane && o.Cluster.Endpoint.Mode == manifests.EndpointVIP, sources{subnets: planes}, false},
		{nfs, m.Plays(manifests.NFS), sources{subnets: slices.Concat(hosts(o.NFSClients), prefixes(o.Cluster.NFS.Clients))}, false},
		// Kiln cannot know what another pod network needs.
		{match{}, node && !builtin, cluster, false},
	}...)
}

var nfs = tcp(2049)

// match is all packets without a protocol, and all of a protocol's without ports.
type match struct {
	protocol string
	ports    manifests.Ports
}

func tcp(port uint16) match { return match{"tcp", manifests.Ports{First: port, Last: port}} }

func udp(port uint16) match { return match{"udp", manifests.Ports{First: port, Last: port}} }

// sources are nobody if they are zero.
type sources struct {
	anyone bool
	// nodes are the cluster's other Nodes.
	nodes   bool
	subnets []netip.Prefix
}

var anyone = sources{anyone: true}

func single(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

func hosts(addresses []netip.Addr) (all []netip.Prefix) {
	for _, a := range addresses {
		all = append(all, single(a))
	}
	return all
}

func prefixes(subnets []manifests.Subnet) (all []netip.Prefix) {
	for _, s := range subnets {
		all = append(all, s.Prefix)
	}
	return all
}
