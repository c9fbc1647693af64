package netpol

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// The rules are in two tables. That of the bridge ties each address to the port of its pod, and
// keeps a port closed that it does not know. That of IP can then judge connections by their addresses.
//
// Sets have no names, and maps have names and a typeof. Sets and maps that nft 1.1.2 or later has written in
// other ways crash the older nft of other programs on the node. A set that several rules need is a chain.

// neighbourDiscovery is ARP's counterpart, which no policy may block.
const neighbourDiscovery = "icmpv6 type { mld-listener-report, nd-neighbor-solicit, nd-neighbor-advert, mld2-listener-report } accept"

var protocols = map[string]string{"TCP": "tcp", "UDP": "udp", "SCTP": "sctp"}

// direction has the words by which ingress and egress differ.
type direction struct {
	// Name is as in policyTypes.
	Name string
	// own and other are the fields with the addresses of the pod and of its peer, and link that with the pod's port.
	own, other, link string
	// hook is the bridge's.
	hook string
}

var (
	ingress = direction{"Ingress", "daddr", "saddr", "oifname", "postrouting"}
	egress  = direction{"Egress", "saddr", "daddr", "iifname", "prerouting"}
)

// local is a pod on this node.
type local struct {
	*pod
	// veth is its port of the bridge.
	veth string
}

// node is all that the rules follow from, but for the pods on other nodes.
type node struct {
	// ranges are the cluster's pod ranges.
	ranges []netip.Prefix
	// pods are those whose ports are to be open.
	pods []local
	// foreign are the veths that are ports of other bridges.
	foreign []string
	// policies are by namespace and name.
	policies map[string]map[string]policy
}

// compiled lacks one chain for each group, which group.rules fills.
type compiled struct {
	chains ruleset
	groups map[string]group
	// isolated has the veths of the pods that a policy selects.
	isolated map[string]bool
	// faults are about parts of policies that allow nothing, since they cannot be read.
	faults map[string]bool
}

func compile(n node) compiled {
	c := compiled{ruleset{}, map[string]group{}, map[string]bool{}, map[string]bool{}}
	toPods, fromPods := c.direction(n, ingress), c.direction(n, egress)
	const known = "ct state established,related accept"
	// After Services are resolved and before sources are masqueraded. Unlike forward, this hook also sees what IPVS sends on.
	const leaving = "postrouting priority 90"
	c.chains[chainID{inet, "ingress"}] = newChain(leaving, slices.Concat(
		[]string{fmt.Sprintf("oifname != %q accept", bridge), known, neighbourDiscovery, "fib saddr type local accept"},
		toPods,
		// Or it would wait for ARP, and reach whichever pod gets the address.
		dropRanges(n.ranges, ingress),
	))
	fromPods = slices.Concat([]string{known, neighbourDiscovery}, fromPods)
	c.chains[chainID{inet, "egress"}] = newChain(leaving, fromPods)
	// After IPVS, at 99, has taken what is for Services.
	c.chains[chainID{inet, "egress-to-node"}] = newChain("input priority 110", fromPods)
	return c
}

// portChain exists for as long as the port is open.
func portChain(d direction, veth string) chainID {
	return chainID{bridgeFamily, strings.ToLower(d.Name) + "-" + veth}
}

// direction makes the bridge's chains and each pod's, and returns the rules that lead to the latter.
func (c compiled) direction(n node, d direction) []string {
	var ports []string
	byAddress := families{}
	for _, veth := range n.foreign {
		ports = append(ports, fmt.Sprintf("%q : accept", veth))
	}
	for _, p := range n.pods {
		id, verdict := portChain(d, p.veth), "accept"
		// Whatever else it does, no pod gets another's traffic or sends in its name.
		tie := slices.Concat(matchEach(d.own, p.addresses, "accept"), dropRanges(n.ranges, d))
		if allowed, isolated := c.allowed(n.policies[p.namespace], p.pod, d); isolated {
			c.isolated[p.veth] = true
			// A frame with a VLAN tag would cross the bridge unseen by the other table.
			tie = slices.Concat([]string{"ether type != { ip, ip6 } drop"}, tie, []string{"drop"})
			// It reaches itself, also by way of a Service.
			c.chains[chainID{inet, id.name}] = newChain("", append(matchEach(d.other, p.addresses, "accept"), "jump "+c.shared("allow", allowed), "drop"))
			verdict = "goto " + id.name
		}
		c.chains[id] = newChain("", tie)
		ports = append(ports, fmt.Sprintf("%q : goto %s", p.veth, id.name))
		for _, a := range p.addresses {
			byAddress.add(a, a.String()+" : "+verdict)
		}
	}
	// Before br_netfilter, at 0, translates any address.
	c.chains[chainID{bridgeFamily, strings.ToLower(d.Name)}] = newChain(d.hook+" priority -200", []string{
		d.link + ` != "` + vethPrefix + `*" accept`, "ether type arp accept", neighbourDiscovery, c.lookup(bridgeFamily, d.link, ports), "drop",
	})
	return []string{c.lookup(inet, "ip "+d.own, byAddress["ip"]), c.lookup(inet, "ip6 "+d.own, byAddress["ip6"])}
}

// lookup makes a map, and returns the rule that takes its verdict.
func (c compiled) lookup(tableFamily, key string, elements []string) string {
	name := "by-" + strings.ReplaceAll(key, " ", "-")
	c.chains[chainID{tableFamily, name}] = newMap(key, elements)
	return key + " vmap @" + name
}

// allowed returns the rules of all policies that select a pod.
func (c compiled) allowed(policies map[string]policy, p *pod, d direction) (rules []string, isolated bool) {
	for _, policy := range policies {
		if !slices.Contains(policy.Spec.PolicyTypes, d.Name) || !policy.Spec.PodSelector.matches(p.labels) {
			continue
		}
		isolated = true
		all := policy.Spec.Ingress
		if d == egress {
			all = policy.Spec.Egress
		}
		for _, r := range all {
			rules = append(rules, c.rule(policy.metadata, r, p, d)...)
		}
	}
	return rules, isolated
}

func (c compiled) rule(of metadata, r rule, p *pod, d direction) (rules []string) {
	peers := slices.Concat(r.From, r.To)
	if len(r.Ports) == 0 {
		return []string{c.verdict(of, peers, d)}
	}
	for _, port := range r.Ports {
		protocol, known := protocols[port.Protocol]
		match := "meta l4proto " + protocol
		switch {
		case !known:
			c.fault(of, fmt.Errorf("the protocol %q is unknown, and stays closed", port.Protocol))
		case port.Port.Name != "" && d == egress:
			// The name may mean another number in each destination.
			if len(peers) == 0 {
				rules = append(rules, c.group(of, peer{NamespaceSelector: &selector{}}, port, d))
			}
			for _, peer := range peers {
				rules = append(rules, c.group(of, peer, port, d))
			}
		case port.Port.Name != "":
			for _, number := range p.numbers(port) {
				rules = append(rules, fmt.Sprintf("%s th dport %d %s", match, number, c.verdict(of, peers, d)))
			}
		case port.Port.Number == 0:
			rules = append(rules, match+" "+c.verdict(of, peers, d))
		case port.EndPort > port.Port.Number:
			rules = append(rules, fmt.Sprintf("%s th dport %d-%d %s", match, port.Port.Number, port.EndPort, c.verdict(of, peers, d)))
		default:
			rules = append(rules, fmt.Sprintf("%s th dport %d %s", match, port.Port.Number, c.verdict(of, peers, d)))
		}
	}
	return rules
}

// verdict accepts a packet of any of the peers, and otherwise goes on to the next rule.
func (c compiled) verdict(of metadata, peers []peer, d direction) string {
	var jumps []string
	for _, p := range peers {
		if p.IPBlock == nil {
			jumps = append(jumps, c.group(of, p, port{}, d))
			continue
		}
		// Rules, since exceptions may overlap, which a set's elements may not.
		var rules []string
		if b, err := p.IPBlock.parse(); err != nil {
			c.fault(of, err)
		} else {
			for _, except := range b.except {
				rules = append(rules, fmt.Sprintf("%s %s %s return", family(except.Addr()), d.other, except))
			}
			rules = append(rules, fmt.Sprintf("%s %s %s accept", family(b.prefix.Addr()), d.other, b.prefix))
		}
		name := "block-" + digest(strings.Join(rules, "\n"))
		c.chains[chainID{inet, name}] = newChain("", rules)
		jumps = append(jumps, "jump "+name)
	}
	switch len(jumps) {
	case 0:
		return "accept"
	case 1:
		return jumps[0]
	}
	return "jump " + c.shared("peers", jumps)
}

// group notes that a group is needed, and returns the jump to it.
func (c compiled) group(of metadata, p peer, named port, d direction) string {
	g := group{Peer: p, Port: named, Field: d.other}
	if p.IPBlock != nil {
		var err error
		g.block, err = p.IPBlock.parse()
		c.fault(of, err)
	} else if p.NamespaceSelector == nil {
		g.Namespace = of.Namespace
	}
	name := g.name()
	c.groups[name] = g
	return "jump " + name
}

// shared names a chain after its rules, whose order must not matter. A pod's replicas then have one between them.
func (c compiled) shared(kind string, rules []string) (name string) {
	slices.Sort(rules)
	made := newChain("", slices.Compact(rules))
	name = kind + "-" + digest(made.rules)
	c.chains[chainID{inet, name}] = made
	return name
}

func (c compiled) fault(of metadata, err error) {
	if err != nil {
		c.faults[fmt.Sprintf("%s/%s: %v", of.Namespace, of.Name, err)] = true
	}
}

func family(a netip.Addr) string {
	if a.Is4() {
		return "ip"
	}
	return "ip6"
}

func matchEach(field string, addresses []netip.Addr, verdict string) (rules []string) {
	for _, a := range addresses {
		rules = append(rules, fmt.Sprintf("%s %s %s %s", family(a), field, a, verdict))
	}
	return rules
}

func dropRanges(ranges []netip.Prefix, d direction) (rules []string) {
	for _, r := range ranges {
		rules = append(rules, fmt.Sprintf("%s %s %s drop", family(r.Addr()), d.own, r.Masked()))
	}
	return rules
}

// families has the elements of one set for each family.
type families map[string][]string

func (f families) add(a netip.Addr, element string) { f[family(a)] = append(f[family(a)], element) }

// rules gives format each family that has elements, and its set.
func (f families) rules(format string) (rules []string) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		rules = append(rules, fmt.Sprintf(format, name, set(f[name])))
	}
	return rules
}

func set(elements []string) string {
	slices.Sort(elements)
	return "{ " + strings.Join(slices.Compact(elements), ", ") + " }"
}
