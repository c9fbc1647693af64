package podnet

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// vxlan is the index of the device.
type vxlan int

func (v vxlan) replace(from, to []peer) error {
	return entriesFor(int(v), from).change(entriesFor(int(v), to))
}

func connectVXLAN(self Member, peers []peer) (netlink.Link, error) {
	link, err := ensureDevice(self)
	if err != nil {
		return nil, err
	}
	have, err := entriesOf(link, self.Subnet6.IsValid())
	if err != nil {
		return nil, err
	}
	return link, have.change(entriesFor(link.Attrs().Index, peers))
}

func ensureDevice(self Member) (netlink.Link, error) {
	underlay, err := host.Interface(self.Address)
	if err != nil {
		return nil, err
	}
	want := &netlink.Vxlan{
		LinkAttrs: netlink.NewLinkAttrs(),
		VxlanId:   vni, Port: port, SrcAddr: self.Address.AsSlice(),
	}
	want.Name, want.MTU, want.HardwareAddr = device, underlay.MTU-overhead, self.mac()

	link, err := netlink.LinkByName(device)
	if have, ok := link.(*netlink.Vxlan); !ok || !have.SrcAddr.Equal(want.SrcAddr) || have.MTU != want.MTU || !slices.Equal(have.HardwareAddr, want.HardwareAddr) {
		if err == nil {
			if err := netlink.LinkDel(link); err != nil {
				return nil, err
			}
		}
		if err := netlink.LinkAdd(want); err != nil {
			return nil, err
		}
		link = want
	}
	return link, bringUp(link, self)
}

// entries are what leads to peers in the kernel's tables.
type entries struct {
	neighbours []netlink.Neigh
	routes     []netlink.Route
}

// entriesFor returns those that the peers need on a link.
func entriesFor(link int, peers []peer) (e entries) {
	for _, p := range peers {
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
