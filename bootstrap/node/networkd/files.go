// Package networkd gives a machine the interfaces and time servers of its ticket.
package networkd

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/kiln/kiln/manifests"
)

// prefix sorts before the files of cloud-init and the image's rule for DHCP.
const prefix = "08-kiln-"

// files returns networkd's files by their names.
func files(interfaces map[string]manifests.Interface) map[string][]*unit.UnitSection {
	all := map[string]manifests.Interface{}
	// joins holds what ties an interface to its bond and its VLANs.
	joins := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(interfaces)) {
		i := interfaces[name]
		all[name] = i
		for _, member := range i.Bond.Members {
			all[member], joins[member] = interfaces[member], append(joins[member], "Bond", name)
		}
		if i.IsVLAN() {
			joins[i.VLAN.Link] = append(joins[i.VLAN.Link], "VLAN", name)
		}
	}
	out := map[string][]*unit.UnitSection{}
	for name, i := range all {
		out[prefix+name+".network"] = network(name, i, joins[name])
		switch {
		case i.IsBond():
			out[prefix+name+".netdev"] = []*unit.UnitSection{
				// With none the bond takes a member's address, which hypervisors and DHCP servers know.
				section("NetDev", "Name", name, "Kind", "bond", "MACAddress", cmp.Or(i.MAC, "none")),
				// Without monitoring, a bond never notices that a member has failed.
				section("Bond", "Mode", cmp.Or(i.Bond.Mode, "active-backup"), "MIIMonitorSec", "100ms"),
			}
		case i.IsVLAN():
			out[prefix+name+".netdev"] = []*unit.UnitSection{
				section("NetDev", "Name", name, "Kind", "vlan", "MACAddress", i.MAC),
				section("VLAN", "Id", number(i.VLAN.ID)),
			}
		}
	}
	return out
}

func network(name string, i manifests.Interface, joins []string) []*unit.UnitSection {
	match := section("Match", "Name", name)
	if i.MAC != "" && !i.IsBond() && !i.IsVLAN() {
		// A bond changes its members' present addresses.
		match = section("Match", "PermanentMACAddress", i.MAC)
	}
	settings := slices.Clone(joins)
	for _, address := range i.Addresses {
		settings = append(settings, "Address", address)
	}
	if i.DHCP {
		settings = append(settings, "DHCP", "ipv4")
	} else if len(i.Addresses) == 0 {
		settings = append(settings, "LinkLocalAddressing", "no", "IPv6AcceptRA", "no")
	}
	sections := []*unit.UnitSection{match, section("Link", "MTUBytes", number(i.MTU)), section("Network", settings...)}
	if i.DHCP {
		sections = append(sections, section("DHCPv4", "ClientIdentifier", "mac", "UseDomains", "yes", "UseMTU", strconv.FormatBool(i.MTU == 0)))
	}
	for _, r := range i.Routes {
		if r.To == "default" {
			r.To = ""
		}
		sections = append(sections, section("Route", "Destination", r.To, "Gateway", r.Via, "GatewayOnLink", onLink(i, r), "Metric", number(r.Metric)))
	}
	return sections
}

// onLink admits a gateway outside the interface's subnets, as hosters give with a /32.
func onLink(i manifests.Interface, r manifests.Route) string {
	via, err := netip.ParseAddr(r.Via)
	if err != nil || i.DHCP || via.IsLinkLocalUnicast() || slices.ContainsFunc(staticAddresses(i), func(p netip.Prefix) bool { return p.Contains(via) }) {
		return ""
	}
	return "yes"
}

func staticAddresses(i manifests.Interface) (all []netip.Prefix) {
	for _, text := range i.Addresses {
		if address, err := netip.ParsePrefix(text); err == nil {
			all = append(all, address)
		}
	}
	return all
}

// section takes keys and values in turn, and leaves out empty values.
func section(name string, pairs ...string) *unit.UnitSection {
	s := &unit.UnitSection{Section: name}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			s.Entries = append(s.Entries, &unit.UnitEntry{Name: pair[0], Value: pair[1]})
		}
	}
	return s
}

func number(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}
