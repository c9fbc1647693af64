package podnet

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// entries are what leads to peers in the kernel's tables.
type entries struct {
	neighbours []netlink.Neigh
	routes     []netlink.Route
}

// entriesFor returns those that the peers need on a link.
func entriesFor(link int, peers ...Member) (e entries) {
	for _, p := range peers {
		if p == (Member{}) {
			continue
		}
		e.neighbours = append(e.neighbours, netlink.Neigh{
			LinkIndex: link, State: netlink.NUD_PERMANENT, HardwareAddr: p.mac(), Family: unix.AF_BRIDGE, IP: p.Address.AsSlice(), Flags: netlink.NTF_SELF,
		})
		for _, subnet := range p.subnets() {
			via := gateway(subnet).AsSlice()
			e.neighbours = append(e.neighbours, netlink.Neigh{LinkIndex: link, State: netlink.NUD_PERMANENT, HardwareAddr: p.mac(), Family: nl.GetIPFamily(via), IP: via})
			e.routes = append(e.routes, netlink.Route{LinkIndex: link, Dst: ipNet(subnet), Gw: via, Flags: int(netlink.FLAG_ONLINK)})
		}
	}
	return e
}

// entriesOf returns those that a link has.
func entriesOf(link netlink.Link, dualStack bool) (e entries, err error) {
	families := []int{unix.AF_BRIDGE, unix.AF_INET}
	if dualStack {
		families = append(families, unix.AF_INET6)
	}
	for _, family := range families {
		all, err := netlink.NeighList(link.Attrs().Index, family)
		if err != nil {
			return e, err
		}
		e.neighbours = append(e.neighbours, slices.DeleteFunc(all, func(n netlink.Neigh) bool { return n.State&netlink.NUD_PERMANENT == 0 })...)
	}
	e.routes, err = netlink.RouteList(link, netlink.FAMILY_ALL)
	// The others are the kernel's own, for IPv6.
	e.routes = slices.DeleteFunc(e.routes, func(r netlink.Route) bool { return r.Gw == nil })
	return e, err
}

func (e entries) change(to entries) error {
	neighbour := func(n netlink.Neigh) string { return fmt.Sprint(n.IP, " at ", n.HardwareAddr, " in family ", n.Family) }
	route := func(r netlink.Route) string { return r.Dst.String() + " via " + r.Gw.String() }
	return errors.Join(
		reconcile(e.neighbours, to.neighbours, neighbour, netlink.NeighDel, netlink.NeighSet),
		reconcile(e.routes, to.routes, route, netlink.RouteDel, netlink.RouteReplace),
	)
}

// reconcile removes first, so that an entry can take another's place.
func reconcile[T any](have, want []T, key func(T) string, remove, add func(*T) error) error {
	missing := map[string]bool{}
	for _, w := range want {
		missing[key(w)] = true
	}
	var errs []error
	for _, h := range have {
		if _, wanted := missing[key(h)]; wanted {
			missing[key(h)] = false
		} else if err := remove(&h); err != nil {
			errs = append(errs, fmt.Errorf("removing %s: %w", key(h), err))
		}
	}
	for _, w := range want {
		if !missing[key(w)] {
			continue
		}
		if err := add(&w); err != nil {
			errs = append(errs, fmt.Errorf("adding %s: %w", key(w), err))
		}
	}
	return errors.Join(errs...)
}
