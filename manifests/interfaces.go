package manifests

import (
	"net"
	"net/netip"
	"strings"
)

// Interface configures one of a machine's links.
type Interface struct {
	// MAC finds a physical interface, whatever its name. A bond or a VLAN is given it.
	MAC string `json:"mac,omitempty"`
	// DHCP asks for an IPv4 address. Interfaces that are not listed always do.
	DHCP bool `json:"dhcp,omitempty"`
	// Addresses are static, IPv4 or IPv6, each with its prefix length.
	Addresses []string `json:"addresses,omitempty"`
	// MTU is the largest packet, in bytes.
	MTU int `json:"mtu,omitempty"`
	// Routes lead through this interface.
	Routes []Route `json:"routes,omitempty"`
	Bond   Bond    `json:"bond,omitzero"`
	VLAN   VLAN    `json:"vlan,omitzero"`
}

// Route is a static route.
type Route struct {
	// To is a range, or default.
	To string `json:"to"`
	// Via is the gateway. Without one the range is on the link.
	Via string `json:"via,omitempty"`
	// Metric orders routes to one range; the lowest wins.
	Metric int `json:"metric,omitempty"`
}

// Bond joins interfaces into one.
type Bond struct {
	// Members are the physical interfaces that the bond is made of.
	Members []string `json:"members"`
	// Mode is active-backup, the default, 802.3ad, balance-rr, balance-xor, balance-tlb, balance-alb or broadcast.
	Mode string `json:"mode,omitempty"`
}

// VLAN is a tagged network on another interface.
type VLAN struct {
	// ID is the tag, from 1 to 4094.
	ID int `json:"id"`
	// Link is the listed interface that carries the VLAN.
	Link string `json:"link"`
}

// IsBond reports whether the interface is a bond.
func (i Interface) IsBond() bool { return len(i.Bond.Members) > 0 }

// IsVLAN reports whether the interface is a VLAN.
func (i Interface) IsVLAN() bool { return i.VLAN != VLAN{} }

// checkFirstBoot checks what a machine takes from its user-data.
func (m Manifest) checkFirstBoot(r *report) {
	accounts := m.cloudAccounts()
	m.eachPlace(func(s Settings, p keyPath) {
		s.UserData.CloudInit.checkCloudConfig(r, accounts, p.key("userData", "cloudInit"))
		s.UserData.Ignition.checkIgnition(r, p.key("userData", "ignition"))
		checkList(r, p.key("network", "timeServers"), s.Network.TimeServers, func(p keyPath, name string) {
			if _, ok := plainAddress(name); !ok && !isDomain(name) {
				r.fail(p, "%s is not a time server; write an address or a DNS name in lower case, with no port", quote(name))
			}
		})
		for _, name := range sortedKeys(s.Network.Interfaces) {
			p := p.key("network", "interfaces", name)
			if !interfaceName.MatchString(name) {
				r.failKey(p, "%s cannot name an interface; use at most 15 letters, digits, dashes, dots and underscores", quote(name))
			}
			s.Network.Interfaces[name].check(r, m.Cluster.Network, p)
		}
	})
	if m.Rendezvous.ThroughProxy && m.Cluster.Proxy.HTTPS == "" && r.sound(pathOf("cluster", "proxy")) {
		r.fail(pathOf("rendezvous", "throughProxy"), "needs a proxy; set cluster.proxy.https")
	}
	if len(r.problems) == 0 {
		m.checkWiring(r)
	}
}

func plainAddress(text string) (netip.Addr, bool) {
	a, err := netip.ParseAddr(text)
	return a, err == nil && a.Zone() == "" && !a.Is4In6() && !a.IsUnspecified() && !a.IsMulticast()
}

func (i Interface) check(r *report, n Network, p keyPath) {
	if mac, err := net.ParseMAC(i.MAC); i.MAC != "" && (err != nil || len(mac) != 6 || !strings.EqualFold(mac.String(), i.MAC)) {
		r.fail(p.key("mac"), "%s is not a MAC address; write it like 52:54:00:12:34:56", quote(i.MAC))
	}
	checkList(r, p.key("addresses"), i.Addresses, func(p keyPath, text string) {
		prefix, err := netip.ParsePrefix(text)
		if _, ok := plainAddress(prefix.Addr().String()); err != nil || !ok {
			r.fail(p, "%s is not an address with a prefix length; write it like 192.0.2.11/24", quote(text))
		} else {
			n.checkOutside(r, []address{{p, prefix.Addr()}})
		}
	})
	if r.given(p.key("mtu")) && r.sound(p.key("mtu")) && (i.MTU < 576 || i.MTU > 65535) {
		r.fail(p.key("mtu"), "%d is not an MTU; write a number from 576 to 65535", i.MTU)
	}
	for at, route := range i.Routes {
		route.check(r, p.key("routes").index(at))
	}
	switch bond, vlan := p.key("bond"), p.key("vlan"); {
	case !r.sound(bond, vlan):
	case r.given(bond) && r.given(vlan):
		r.fail(vlan, "an interface is a bond or a VLAN; list the VLAN by itself, with the bond as its link")
	case r.given(bond) && !i.IsBond():
		r.fail(bond, "has no members; list them, like members: [eth0, eth1]")
	case r.given(vlan) && (i.VLAN.ID < 1 || i.VLAN.ID > 4094):
		r.fail(vlan.key("id"), "a VLAN needs an id from 1 to 4094")
	}
	checkList(r, p.key("bond", "members"), i.Bond.Members, func(p keyPath, name string) {
		if !interfaceName.MatchString(name) {
			r.fail(p, "%s cannot name an interface; write it as ip link shows it, such as eth1", quote(name))
		}
	})
	if i.Bond.Mode != "" {
		checkChoice(r, p.key("bond", "mode"), i.Bond.Mode, "a bond's mode", "active-backup", "802.3ad", "balance-rr", "balance-xor", "balance-tlb", "balance-alb", "broadcast")
	}
}

func (route Route) check(r *report, p keyPath) {
	to, err := netip.ParsePrefix(route.To)
	via, viaOK := plainAddress(route.Via)
	switch {
	case !r.sound(p):
	case route.To != "default" && err != nil:
		r.fail(p.key("to"), "%s is not a destination; write default, or a range like 198.51.100.0/24", quote(route.To))
	case to != to.Masked():
		r.fail(p.key("to"), "%s has host bits set; write %s", to, to.Masked())
	case !viaOK && (route.Via != "" || route.To == "default"):
		r.fail(p.key("via"), "%s is not a gateway; write its address, like 192.0.2.1", quote(route.Via))
	case viaOK && to.IsValid() && via.Is4() != to.Addr().Is4():
		r.fail(p.key("via"), "%s and %s are of different families; give a gateway of the range's", via, to)
	case route.Metric < 0 || route.Metric > 1<<31-1:
		r.fail(p.key("metric"), "%d is not a metric; write a number from 0 to 2147483647", route.Metric)
	}
}

// checkWiring checks each machine's interfaces together, as they take effect.
// It stops at one problem, since many machines may share its cause.
func (m Manifest) checkWiring(r *report) {
	taken := map[netip.Addr]bool{}
	for _, g := range m.groups() {
		machine, who := m.roleMachine(g.role), "the role "+g.role
		if g.node != "" {
			machine, who = m.nodeMachine(g.node), g.node
		}
		all := machine.Network.Interfaces
		bonded := map[string]bool{}
		for _, name := range sortedKeys(all) {
			at := keyPath("").key("network", "interfaces", name)
			i, p := all[name], r.blame(pathOf("nodes", g.node)+at, pathOf("roles", g.role)+at, pathOf("cluster", "node")+at)
			if link, listed := all[i.VLAN.Link]; i.IsVLAN() && (!listed || link.IsVLAN()) {
				r.fail(p.key("vlan", "link"), "%s is not a physical interface or a bond that is listed for %s; list it, with dhcp: true or {}", quote(i.VLAN.Link), who)
				return
			}
			for _, member := range i.Bond.Members {
				if o := all[member]; bonded[member] || o.IsBond() || o.IsVLAN() || o.DHCP || len(o.Addresses)+len(o.Routes) > 0 {
					r.fail(p.key("bond", "members"), "%s cannot be a member on %s; a member is a physical interface in one bond, and takes only mac and mtu", member, who)
					return
				}
				bonded[member] = true
			}
			for index, text := range i.Addresses {
				ip, p := netip.MustParsePrefix(text).Addr(), p.key("addresses").index(index)
				if taken[ip] || g.count > 1 {
					r.fail(p, "%s would be on more than one interface or machine; give each machine its own, under nodes", ip)
					return
				}
				taken[ip] = true
			}
		}
	}
}
