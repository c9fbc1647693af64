package container

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/lab"
)

// network is a bridge in a namespace that has no link to the host. The lab
// reaches in by opening sockets there.
type network struct {
	gateway netip.Prefix
	// router is the nodes' default route and resolver.
	router      netip.Addr
	closeUplink func()
	ns          netns.NsHandle
	links       *netlink.Handle
	// A partition moves machines from the mainland to the island.
	mainland, island *netlink.Bridge

	mu       sync.Mutex
	ports    map[netip.Addr]netlink.Link
	stranded []netip.Addr
}

func newNetwork(gateway netip.Prefix) (*network, error) {
	ns, err := newNamespace()
	if err != nil {
		return nil, err
	}
	n := &network{gateway: gateway, router: gateway.Addr(), closeUplink: func() {}, ns: ns, ports: map[netip.Addr]netlink.Link{}}
	if n.links, err = netlink.NewHandleAt(ns, unix.NETLINK_ROUTE); err != nil {
		return nil, err
	}
	if n.mainland, err = n.addBridge("mainland", 1); err != nil {
		return nil, err
	}
	if n.island, err = n.addBridge("island", 2); err != nil {
		return nil, err
	}
	// With the mainland's hardware address, or by answering ARP, the island would still carry packets to the gateway.
	if err := n.links.LinkSetARPOff(n.island); err != nil {
		return nil, err
	}
	if err := n.links.AddrAdd(n.mainland, linkAddress(gateway)); err != nil {
		return nil, err
	}
	// The kernel tells its own sockets of an unreachable machine through the loopback.
	if err := n.links.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return nil, err
	}
	// A router with no route says so at once, where a host would let the sender wait.
	return n, within(ns, func() error { return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0) })
}

func (n *network) addBridge(name string, number byte) (*netlink.Bridge, error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.Flags = name, net.FlagUp
	// Without an address of its own, a bridge borrows a port's and changes it when that one leaves.
	attrs.HardwareAddr = net.HardwareAddr{2, 0, 0, 0, 0, number}
	bridge := &netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}
	return bridge, n.links.LinkAdd(bridge)
}

// Listen accepts connections to a port of the gateway.
func (n *network) Listen(port uint16) (l net.Listener, err error) {
	err = within(n.ns, func() error {
		l, err = net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(n.gateway.Addr(), port)))
		return err
	})
	return l, err
}

// Dial connects from the gateway.
func (n *network) Dial(ctx context.Context, to netip.AddrPort) (conn net.Conn, err error) {
	err = within(n.ns, func() error {
		// With one literal address, the socket is opened on this very thread.
		conn, err = new(net.Dialer).DialContext(ctx, "tcp4", to.String())
		return err
	})
	return conn, err
}

// Partition moves these machines to a bridge of their own, and the others back.
func (n *network) Partition(island []netip.Addr) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stranded = slices.Clone(island)
	var errs []error
	for address, port := range n.ports {
		errs = append(errs, n.links.LinkSetMaster(port, n.bridgeOf(address)))
	}
	return errors.Join(errs...)
}

func (n *network) bridgeOf(address netip.Addr) *netlink.Bridge {
	if slices.Contains(n.stranded, address) {
		return n.island
	}
	return n.mainland
}

// plug returns a fresh namespace whose eth0 is on the network, for the node to configure.
func (n *network) plug(spec lab.Spec) (netns.NsHandle, error) {
	ns, err := newNamespace()
	if err != nil {
		return ns, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.Flags = fmt.Sprintf("port%x", spec.Address.AsSlice()), net.FlagUp
	attrs.MasterIndex = n.bridgeOf(spec.Address).Index
	port := netlink.NewVeth(attrs)
	port.PeerName, port.PeerHardwareAddr, port.PeerNamespace = "eth0", spec.MAC, netlink.NsFd(ns)
	if err := n.links.LinkAdd(port); err != nil {
		return ns, errors.Join(fmt.Errorf("adding a veth pair: %w", err), ns.Close())
	}
	n.ports[spec.Address] = port
	return ns, nil
}

func (n *network) unplug(address netip.Addr) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	port, ok := n.ports[address]
	if !ok {
		return nil
	}
	delete(n.ports, address)
	return n.links.LinkDel(port)
}

func (n *network) close() error {
	n.closeUplink()
	n.links.Close()
	return n.ns.Close()
}

func linkAddress(p netip.Prefix) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}}
}
