package firewall

import (
	"cmp"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/firewall/gate"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// exits are the link of the node's address and those that lead to the targets, by index.
func exits(own netip.Addr, targets ...netip.Addr) map[int]string {
	links := map[int]string{}
	if link, err := host.Interface(own); err == nil {
		links[link.Index] = link.Name
	}
	for _, target := range targets {
		routes, _ := netlink.RouteGet(target.AsSlice()) // There may be none yet.
		for _, r := range routes {
			if link, err := net.InterfaceByIndex(r.LinkIndex); err == nil && link.Flags&net.FlagLoopback == 0 {
				links[link.Index] = link.Name
			}
		}
	}
	return links
}

// defaultLinks are those of every routing table's default route. A pod network may give pods a table and a card of their own, as Cilium does on AWS.
func defaultLinks() (indexes []int, err error) {
	err = netlink.RouteListFilteredIter(netlink.FAMILY_ALL, &netlink.Route{Type: unix.RTN_UNICAST}, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_TYPE, func(r netlink.Route) bool {
		if bits, _ := cmp.Or(r.Dst, &net.IPNet{}).Mask.Size(); bits > 0 {
			return true
		}
		indexes = append(indexes, r.LinkIndex)
		for _, hop := range r.MultiPath {
			indexes = append(indexes, hop.LinkIndex)
		}
		return true
	})
	return indexes, err
}

// setGate puts it on the links that may lead to its targets. The built-in network needs none.
func setGate(g gate.Gate, o protocol.DesiredState, own netip.Addr) error {
	if o.Cluster.Network.Plugin != manifests.PluginNone {
		return nil
	}
	var targets []netip.Addr
	for _, t := range g.Closed {
		if t.Address.IsValid() {
			targets = append(targets, t.Address)
		}
	}
	indexes, err := defaultLinks()
	return errors.Join(err, g.Set(slices.AppendSeq(indexes, maps.Keys(exits(own, slices.Compact(targets)...)))...))
}
