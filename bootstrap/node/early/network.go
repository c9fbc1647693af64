package early

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/vishvananda/netlink"

	"github.com/kiln/kiln/builder/osimage"
)

// connect configures every card that DHCP answers on, since any of them may lead to the registry.
func connect(con console, drivers *drivers) error {
	if err := drivers.addList(osimage.NetworkDriversPath); err != nil {
		return err
	}
	var cards []netlink.Link
	start, told := time.Now(), false
	for ; time.Since(start) < deviceTimeout; time.Sleep(500 * time.Millisecond) {
		drivers.settle()
		var err error
		if cards, err = raiseCards(); err != nil {
			return err
		}
		leases := make([]*dhcpv4.DHCPv4, len(cards))
		var asking sync.WaitGroup
		for i, card := range cards {
			asking.Go(func() { leases[i] = askForLease(card.Attrs().Name) })
		}
		asking.Wait()
		if slices.ContainsFunc(leases, func(l *dhcpv4.DHCPv4) bool { return l != nil }) {
			return useLeases(con, cards, leases)
		}
		if time.Since(start) > 15*time.Second && !told {
			con.say("waiting for an address by DHCP")
			told = true
		}
	}
	if len(cards) == 0 {
		return drivers.explain(errors.New("no network card appeared; physical machines need the metal kernel"))
	}
	var names []string
	for _, card := range cards {
		names = append(names, fmt.Sprintf("%s (%s, %s)", card.Attrs().Name, card.Attrs().HardwareAddr, card.Attrs().OperState))
	}
	return drivers.explain(fmt.Errorf("DHCP gave no address in %.0f s on %s; check the cable and the DHCP server", deviceTimeout.Seconds(), strings.Join(names, ", ")))
}

func raiseCards() ([]netlink.Link, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, fmt.Errorf("listing the network cards: %w", err)
	}
	links = slices.DeleteFunc(links, func(l netlink.Link) bool { return l.Attrs().EncapType != "ether" })
	for _, l := range links {
		_ = netlink.LinkSetUp(l) // A card that lacks its firmware stays down, and another may serve.
	}
	return links, nil
}

// askForLease returns nil if no server answers. It asks even without a carrier, so
// that a card which is slow to get one is not left out.
func askForLease(card string) *dhcpv4.DHCPv4 {
	client, err := nclient4.New(card, nclient4.WithTimeout(time.Second), nclient4.WithRetry(3))
	if err != nil {
		return nil
	}
	defer client.Close()
	lease, err := client.Request(context.Background(), dhcpv4.WithRequestedOptions(dhcpv4.OptionClasslessStaticRoute))
	if err != nil {
		return nil
	}
	return lease.ACK
}

func useLeases(con console, cards []netlink.Link, leases []*dhcpv4.DHCPv4) error {
	var resolver []byte
	for i, lease := range leases {
		if lease == nil {
			continue
		}
		card, address := cards[i].Attrs(), &net.IPNet{IP: lease.YourIPAddr, Mask: lease.SubnetMask()}
		if address.Mask == nil {
			address.Mask = address.IP.DefaultMask()
		}
		if err := netlink.AddrReplace(cards[i], &netlink.Addr{IPNet: address}); err != nil {
			return fmt.Errorf("giving %s the address %s: %w", card.Name, address, err)
		}
		con.say("%s has the address %s", card.Name, address)
		for _, route := range leaseRoutes(lease) {
			route.LinkIndex, route.Priority = card.Index, 100+i
			if err := netlink.RouteReplace(&route); err != nil {
				con.say("the route to %s by %s is left out: %v", route.Dst, route.Gw, err)
			}
		}
		for _, server := range lease.DNS() {
			resolver = fmt.Appendf(resolver, "nameserver %s\n", server)
		}
		if domains := strings.Fields(lease.DomainName()); len(domains) > 0 {
			resolver = fmt.Appendf(resolver, "search %s\n", strings.Join(domains, " "))
		}
	}
	return cmp.Or(os.MkdirAll("/etc", 0o755), os.WriteFile("/etc/resolv.conf", resolver, 0o644))
}

// leaseRoutes follows RFC 3442: classless routes take the place of the router.
func leaseRoutes(lease *dhcpv4.DHCPv4) (routes []netlink.Route) {
	given := lease.ClasslessStaticRoute()
	if routers := lease.Router(); len(given) == 0 && len(routers) > 0 {
		given = []*dhcpv4.Route{{Dest: &net.IPNet{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)}, Router: routers[0]}}
	}
	for _, r := range given {
		route := netlink.Route{Dst: r.Dest, Gw: r.Router, Flags: int(netlink.FLAG_ONLINK)}
		if r.Router.IsUnspecified() {
			route = netlink.Route{Dst: r.Dest, Scope: netlink.SCOPE_LINK}
		}
		routes = append(routes, route)
	}
	return routes
}
