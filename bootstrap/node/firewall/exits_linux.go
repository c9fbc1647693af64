package firewall

import (
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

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

// setGate puts it on the links that lead to its targets. The built-in network needs none.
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
	return g.Set(slices.Collect(maps.Keys(exits(own, slices.Compact(targets)...)))...)
}
