package podnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/manifests"
)

// Apply brings this node's side of the network in line with its peers, changing
// only what differs.
func Apply(ctx context.Context, n manifests.Network, self Member, peers []Member) error {
	link, err := connect(self, peers)
	if err != nil {
		return fmt.Errorf("setting up %s: %w", device, err)
	}
	rules := masquerade(n.Pods)
	if n.DualStack() {
		rules += masquerade(n.IPv6.Pods.Prefix)
	}
	if err := host.Nft(ctx, rules); err != nil {
		return err
	}
	config, err := cniConfig(self.subnets(), link.Attrs().MTU)
	if err != nil {
		return err
	}
	_, err = host.WriteFile(ConfigPath, config, 0o644)
	return err
}

// Withdraw keeps pods from starting, on a node that has lost its share of the
// pod range with its Node. The next Node may get another.
func Withdraw() error { return os.RemoveAll(ConfigPath) }

// clearBridge takes an earlier share off the bridge, where it would hide that
// share's new owner, and have the CNI plugin refuse every pod.
func clearBridge(self Member) error {
	link, err := netlink.LinkByName(bridge)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil
	} else if err != nil {
		return err
	}
	all, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	for _, a := range all {
		own := slices.ContainsFunc(self.subnets(), func(p netip.Prefix) bool { return ipNet(p).Contains(a.IP) })
		if !own && a.IP.IsGlobalUnicast() {
			err = errors.Join(err, netlink.AddrDel(link, &a))
		}
	}
	return err
}

func connect(self Member, peers []Member) (netlink.Link, error) {
	if err := clearBridge(self); err != nil {
		return nil, err
	}
	link, err := ensureDevice(self)
	if err != nil {
		return nil, err
	}
	neighbours := map[int][]netlink.Neigh{}
	var routes []netlink.Route
	for _, p := range peers {
		entry := netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, HardwareAddr: p.mac()}
		for _, subnet := range p.subnets() {
			entry.IP = gateway(subnet).AsSlice()
			entry.Family = nl.GetIPFamily(entry.IP)
			neighbours[entry.Family] = append(neighbours[entry.Family], entry)
			routes = append(routes, netlink.Route{LinkIndex: entry.LinkIndex, Dst: ipNet(subnet), Gw: entry.IP, Flags: int(netlink.FLAG_ONLINK)})
		}
		entry.Family, entry.IP, entry.Flags = unix.AF_BRIDGE, p.Address.AsSlice(), netlink.NTF_SELF
		neighbours[entry.Family] = append(neighbours[entry.Family], entry)
	}
	families := []int{unix.AF_BRIDGE, unix.AF_INET}
	if self.Subnet6.IsValid() {
		families = append(families, unix.AF_INET6)
	}
	var errs []error
	for _, family := range families {
		errs = append(errs, syncNeighbours(link, family, neighbours[family]))
	}
	return link, errors.Join(append(errs, syncRoutes(link, routes))...)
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
	for _, subnet := range self.subnets() {
		own := netip.PrefixFrom(gateway(subnet), subnet.Addr().BitLen())
		if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(own), Flags: unix.IFA_F_NODAD}); err != nil {
			return nil, err
		}
	}
	return link, netlink.LinkSetUp(link)
}

func syncNeighbours(link netlink.Link, family int, want []netlink.Neigh) error {
	have, err := netlink.NeighList(link.Attrs().Index, family)
	if err != nil {
		return err
	}
	have = slices.DeleteFunc(have, func(n netlink.Neigh) bool { return n.State&netlink.NUD_PERMANENT == 0 })
	key := func(n netlink.Neigh) string { return n.IP.String() + " " + n.HardwareAddr.String() }
	return reconcile(have, want, key, netlink.NeighDel, netlink.NeighSet)
}

func syncRoutes(link netlink.Link, want []netlink.Route) error {
	have, err := netlink.RouteList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	// The others are the kernel's own, for IPv6.
	have = slices.DeleteFunc(have, func(r netlink.Route) bool { return r.Gw == nil })
	key := func(r netlink.Route) string { return r.Dst.String() + " " + r.Gw.String() }
	return reconcile(have, want, key, netlink.RouteDel, netlink.RouteReplace)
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

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
