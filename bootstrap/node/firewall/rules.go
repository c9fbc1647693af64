package firewall

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/kiln/kiln/bootstrap/node/podnet"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const portsTable table = "inet kiln-firewall"

// usual is what any machine needs to work.
var usual = []string{
	"ct state established,related accept",
	// It opens no connection, and may belong to one from before the kernel tracked any.
	"tcp flags & syn == 0 accept",
	"meta l4proto { icmp, igmp, ipv6-icmp } accept",
	"udp sport 67 udp dport 68 accept",
	"udp sport 547 udp dport 546 accept",
}

// rules is the script of all but the Nodes' addresses. own is the address that the machine has now.
func rules(o protocol.DesiredState, own netip.Addr, members []netip.Addr) string {
	settings, pods := o.Machine.Firewall, podnet.Ranges(o.Cluster.Network)
	allowed := []string{`iifname "lo" accept`}
	for _, r := range settings.Allow {
		allowed = append(allowed, match{r.Transport(), r.Port}.admit(sources{anyone: len(r.From) == 0, subnets: prefixes(r.From)}, "")...)
	}
	var needed, closed, relayed []string
	for _, p := range ports(o, members) {
		switch {
		case !p.here:
		case !p.closed:
			needed = append(needed, p.admit(p.from, "")...)
		default:
			// Only at the address that the others keep their pods from.
			at := fmt.Sprintf("ip daddr { %s, %s }", cmp.Or(own, o.Machine.IP), o.Machine.IP)
			allowed, closed = append(allowed, p.admit(p.from, at)...), append(closed, p.String()+" drop")
		}
	}
	for _, p := range notForPods(o, members) {
		relayed = append(relayed, p.keepPodsFrom()...)
	}
	input := append([]string{"jump allowed"}, closed...)
	var others, arriving []string
	if settings.Denies() {
		others = slices.Concat(usual, needed, []string{"drop"})
		// A NodePort or a hostPort is judged as it arrives, before it becomes a pod's port, or another of this machine's.
		const toThisLink = "fib daddr . iif type local"
		arriving = append(eachFamily("", "saddr", pods, "accept"), toThisLink+" jump allowed", toThisLink+" goto others")
		input = slices.Concat(input, eachFamily("", "saddr", pods, "goto others"), []string{"ct status dnat accept", "goto others"})
	}
	return portsTable.script(nodeMaps,
		// A pod can write any source into its packets.
		chain{"nodes", "", []string{fmt.Sprintf("iifname != { %q, %q } ip saddr vmap @%s", podnet.Bridge, podnet.Tunnel, fromNodes)}},
		chain{"allowed", "", allowed},
		chain{"others", "", others},
		// After connections are tracked, and before addresses are translated.
		chain{"arriving", "prerouting priority -150", arriving},
		// After IPVS, at 99, has taken what is for Services.
		chain{"input", "input priority 110", input},
		chain{"relayed", leaving, relayed},
	)
}

func (m match) String() string {
	switch {
	case m.protocol == "":
		return ""
	case m.ports == manifests.Ports{}:
		return "meta l4proto " + m.protocol
	}
	return m.protocol + " dport " + m.ports.String()
}

// admit accepts what comes from the sources, and meets a further condition.
func (m match) admit(from sources, condition string) []string {
	both := m.String() + " " + condition
	rules := eachFamily(both, "saddr", from.subnets, "accept")
	if from.nodes {
		rules = append(rules, both+" jump nodes")
	}
	if from.anyone {
		rules = append(rules, both+" accept")
	}
	return rules
}

func (m match) opens(r manifests.FirewallRule) bool {
	return r.Transport() == m.protocol && r.Port.First <= m.ports.Last && m.ports.First <= r.Port.Last
}

// notForPods are the ports that admit this machine on its peers. A pod's packets leave under the same address.
func notForPods(o protocol.DesiredState, members []netip.Addr) []port {
	all := ports(o, members)
	// The kubelet mounts volumes. A pod that spoke NFS itself would get them all, as its node does.
	all = append(all, port{nfs, o.NFSServer.IsValid(), sources{subnets: []netip.Prefix{single(o.NFSServer)}}, true})
	return slices.DeleteFunc(all, func(p port) bool {
		return !p.here || !p.closed || !o.Machine.InKubernetes() || slices.ContainsFunc(o.Machine.Firewall.Allow, p.opens)
	})
}

func (p port) keepPodsFrom() []string {
	notOwn := p.String() + " ct direction original fib saddr type != local"
	rules := eachFamily(notOwn, "daddr", p.from.subnets, "drop")
	if p.from.nodes {
		rules = append(rules, notOwn+" ip daddr vmap @"+toNodes)
	}
	return rules
}
