package manifests

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
)

// maxRanges is the most items in the load balancer's addresses.
const maxRanges = 256

// AddressRange is one address, or all from First to Last.
type AddressRange struct{ First, Last netip.Addr }

func (a AddressRange) String() string {
	if a.First == a.Last {
		return a.First.String()
	}
	return a.First.String() + "-" + a.Last.String()
}

// MarshalText writes what UnmarshalText reads.
func (a AddressRange) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads 192.0.2.200, 192.0.2.200-192.0.2.220 or 192.0.2.192/27, in either family.
func (a *AddressRange) UnmarshalText(text []byte) error {
	first, last, isRange := strings.Cut(string(text), "-")
	if !isRange {
		last = first
	}
	var read AddressRange
	read.First, _ = netip.ParseAddr(strings.TrimSpace(first))
	read.Last, _ = netip.ParseAddr(strings.TrimSpace(last))
	if prefix, err := netip.ParsePrefix(string(text)); err == nil {
		if prefix != prefix.Masked() {
			return Inputf("%s has host bits set; write %s for all of it, or %s alone", text, prefix.Masked(), prefix.Addr())
		}
		read = rangeOf(prefix)
	}
	plain := func(ip netip.Addr) bool { return ip.IsValid() && ip.Zone() == "" && !ip.Is4In6() }
	switch {
	case !plain(read.First) || !plain(read.Last):
		return Inputf("%s is not an address or a range; write it like 192.0.2.200, 192.0.2.200-192.0.2.220 or 192.0.2.192/27", quote(string(text)))
	case read.First.Is4() != read.Last.Is4():
		return Inputf("%s mixes IPv4 and IPv6; give each family a range of its own", quote(string(text)))
	case read.Last.Less(read.First):
		return Inputf("%s ends before it begins; write %s", read, AddressRange{read.Last, read.First})
	case !read.First.IsGlobalUnicast() || !read.Last.IsGlobalUnicast() || slices.ContainsFunc(reservedRanges, read.overlapsPrefix):
		return Inputf("%s has reserved addresses, which other machines cannot dial; give free ones of the machines' network", read)
	}
	*a = read
	return nil
}

func rangeOf(prefix netip.Prefix) AddressRange {
	last := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < 8*len(last); bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	end, _ := netip.AddrFromSlice(last)
	return AddressRange{prefix.Addr(), end}
}

// Contains reports whether the address is one of the range's.
func (a AddressRange) Contains(ip netip.Addr) bool { return a.overlaps(AddressRange{ip, ip}) }

func (a AddressRange) overlaps(b AddressRange) bool {
	return a.First.IsValid() && !b.Last.Less(a.First) && !a.Last.Less(b.First)
}

func (a AddressRange) overlapsPrefix(p netip.Prefix) bool {
	return p.IsValid() && a.overlaps(rangeOf(p))
}

// onlyEdges is true if all addresses end in .0 or .255. No Service gets those, since they may be a subnet's own.
func (a AddressRange) onlyEdges() bool {
	edge := func(ip netip.Addr) bool { return ip.Is4() && ip.As4()[3]%255 == 0 }
	return edge(a.First) && edge(a.Last) && !a.First.Next().Less(a.Last)
}

// HasLoadBalancer reports whether the built-in add-on is on. A user's own of that name has no addresses.
func (c Cluster) HasLoadBalancer() bool { return len(c.Addons[LoadBalancer].Addresses) > 0 }

// GivesToServices reports whether the load balancer may hand out the address.
func (c Cluster) GivesToServices(ip netip.Addr) bool {
	return slices.ContainsFunc(c.Addons[LoadBalancer].Addresses, func(a AddressRange) bool { return a.Contains(ip) })
}

var (
	balancerPath  = pathOf("cluster", "addons", LoadBalancer)
	strictARPPath = pathOf("cluster", "kubeProxy", "config", "ipvs", "strictARP")
)

// completeLoadBalancer keeps every node from answering ARP for the Services' addresses, which IPVS gives to each.
func (c *Cluster) completeLoadBalancer() {
	if c.HasLoadBalancer() && c.KubeProxy.Mode == "ipvs" {
		c.KubeProxy.Config = Object{"ipvs": json.RawMessage(`{"strictARP":true}`)}.Merge(c.KubeProxy.Config)
	}
}

// checkLoadBalancer is given the addresses of the endpoint, the nodes and the rendezvous.
func checkLoadBalancer(r *report, m Manifest, taken []address) {
	c, p := m.Cluster, balancerPath.key("addresses")
	addon, on := c.Addons[LoadBalancer]
	ranges, n := addon.Addresses, c.Network
	switch {
	case !on || !slices.Contains(m.Image.Addons, LoadBalancer) || !r.sound(balancerPath):
		return
	case len(ranges) == 0:
		r.failKey(balancerPath, "needs addresses that are free on the machines' network; write it like {addresses: [192.0.2.200-192.0.2.220]}")
	case len(ranges) > maxRanges:
		r.fail(p, "has %d items, and the limit is %d; join some into ranges", len(ranges), maxRanges)
		return
	case c.KubeProxy.Mode == "none" && n.Plugin == PluginBuiltin:
		r.failKey(balancerPath, "only draws traffic to a node, and without kube-proxy nothing there routes Services; choose another cluster.kubeProxy.mode")
	case c.KubeProxy.Mode == "ipvs" && string(asObject(c.KubeProxy.Config["ipvs"])["strictARP"]) != "true":
		r.fail(strictARPPath, "must be true with the add-on %s, or every node would answer for its addresses; remove it", LoadBalancer)
	case c.CloudProvider != "":
		r.warn(r.nearest(balancerPath).key, balancerPath, "needs a network that lets an address move by ARP, which most clouds do not offer, and a cloud's controller may claim the same Services")
	}
	taken = slices.Concat(taken, furtherAddresses(m))
	for i, a := range ranges {
		p := p.index(i)
		switch twin := slices.IndexFunc(ranges[:i], a.overlaps); {
		case twin >= 0:
			r.fail(p, "%s overlaps %s; list each address once", a, ranges[twin])
		case a.First.Is6() && !n.DualStack() && r.sound(ipv6Path):
			r.fail(p, "%s is IPv6, and the cluster's Services are not; set cluster.network.ipv6, or remove it", a)
		case a.onlyEdges():
			r.fail(p, "no Service gets an address that ends in .0 or .255, and %s has no other; choose another", a)
		}
		for _, own := range []struct {
			path   keyPath
			prefix netip.Prefix
		}{{podsPath, n.Pods}, {servicesPath, n.Services}, {ipv6Path.key("pods"), n.IPv6.Pods.Prefix}, {ipv6Path.key("services"), n.IPv6.Services.Prefix}} {
			if r.sound(own.path) && a.overlapsPrefix(own.prefix) {
				r.fail(p, "%s overlaps %s, which is %s; give free addresses of the machines' network", a, own.prefix, own.path)
			}
		}
		if j := slices.IndexFunc(taken, func(t address) bool { return a.Contains(t.ip) && r.sound(t.path) }); j >= 0 {
			r.fail(p, "includes %s, which is %s; leave that address out", taken[j].ip, taken[j].path)
		}
	}
}

// furtherAddresses are those that the manifest gives to interfaces, to gateways, and to control planes behind NAT.
func furtherAddresses(m Manifest) (all []address) {
	for _, name := range sortedKeys(m.Nodes) {
		all = append(all, address{pathOf("nodes", name, "accessIP"), m.Nodes[name].AccessIP})
	}
	m.eachPlace(func(s Settings, p keyPath) {
		for _, name := range sortedKeys(s.Network.Interfaces) {
			link, p := s.Network.Interfaces[name], p.key("network", "interfaces", name)
			for i, text := range link.Addresses {
				prefix, _ := netip.ParsePrefix(text)
				all = append(all, address{p.key("addresses").index(i), prefix.Addr()})
			}
			for i, route := range link.Routes {
				via, _ := netip.ParseAddr(route.Via)
				all = append(all, address{p.key("routes").index(i).key("via"), via})
			}
		}
	})
	return all
}
