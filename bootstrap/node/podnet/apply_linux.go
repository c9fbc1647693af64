package podnet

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
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/manifests"
)

// Network is this node's side of the pod network. It is safe for concurrent use.
type Network struct {
	// Config is where the CNI configuration goes, and KeyFile where the node's WireGuard key stays.
	Config, KeyFile string
	// Leases is LeaseDir.
	Leases string

	mu     sync.Mutex
	others roster
	own    place
	// tunnel is set for as long as it is known to hold the peers.
	tunnel tunnel
}

// tunnel is the device that leads to the other nodes' pods.
type tunnel interface{ replace(from, to []peer) error }

// SetPeers replaces all peers, which take effect at the next Apply.
func (n *Network) SetPeers(peers map[string]Member) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.others, n.tunnel = newRoster(), nil
	for name, m := range peers {
		n.others.put(name, m.routable())
	}
}

// SetPeer follows SetPeers. It adds or changes one peer, or removes it for the zero Member, and
// touches only that peer's entries in the kernel. If that will not do, it returns false, and Apply is due.
func (n *Network) SetPeer(name string, m Member) (done bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	old, m := n.others.peers[name], m.routable()
	if old.Member == m {
		return true
	}
	admitted := func(p peer) []peer {
		return slices.DeleteFunc([]peer{p}, func(p peer) bool { return !n.own.admits(p) })
	}
	wasContested := n.others.contested(old)
	if p := n.others.put(name, m); n.tunnel == nil || wasContested || n.others.contested(p) || n.tunnel.replace(admitted(old), admitted(p)) != nil {
		n.tunnel = nil
	}
	return n.tunnel != nil
}

// Claim is what the node puts under KeyAnnotation.
func (n *Network) Claim(node string) (string, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s, err := loadSeed(n.KeyFile)
	return s.claim(node), err
}

// Filter loads the network's rules. With encryption, no pod's traffic then passes between nodes in plain text.
func (n *Network) Filter(ctx context.Context, settings manifests.Network) error {
	rules := onlyEncrypted(settings)
	for _, pods := range Ranges(settings) {
		rules += masquerade(pods)
	}
	return host.Nft(ctx, rules)
}

// Apply compares all of this node's side with what it should be, and changes what differs.
func (n *Network) Apply(ctx context.Context, settings manifests.Network, self Member) error {
	if err := n.Filter(ctx, settings); err != nil {
		return err
	}
	link, err := n.connect(settings, self)
	if err != nil {
		return fmt.Errorf("setting up the tunnel: %w", err)
	}
	config, err := cniConfig(self.subnets(), link.Attrs().MTU)
	if err != nil {
		return err
	}
	if _, err = host.WriteFile(n.Config, withChained(n.Config, config), 0o644); err != nil {
		return err
	}
	return errors.Join(resizePods(sandboxes, link.Attrs().MTU), stopStrays(ctx, n.Leases, self))
}

// Withdraw keeps pods from starting, on a node that has lost its share of the
// pod range with its Node. The next Node may get another.
func (n *Network) Withdraw() error { return os.RemoveAll(n.Config) }

// clearBridge takes an earlier share off the bridge, where it would hide that
// share's new owner, and have the CNI plugin refuse every pod.
func clearBridge(self Member) error {
	link, err := find(Bridge)
	if link == nil {
		return err
	}
	return dropForeign(link, self)
}

func dropForeign(link netlink.Link, self Member) error {
	all, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	for _, a := range all {
		own := slices.ContainsFunc(self.subnets(), func(p netip.Prefix) bool { return ipNet(p).Contains(a.IP) })
		if !own && a.IP.IsGlobalUnicast() {
			err = errors.Join(err, netlink.AddrDel(link, &a))
		}
	}
	return err
}

func (n *Network) connect(settings manifests.Network, self Member) (link netlink.Link, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.own, n.tunnel = place{self, Ranges(settings)}, nil
	if err := clearBridge(self); err != nil {
		return nil, err
	}
	var t tunnel
	unused := wireGuardDevice
	if peers := n.others.rightful(n.own); settings.Encrypted() {
		link, err = connectWireGuard(n.own, n.KeyFile, peers)
		t, unused = wireGuard{}, device
	} else if link, err = connectVXLAN(self, peers); err == nil {
		t = vxlan(link.Attrs().Index)
	}
	if err = errors.Join(err, remove(unused)); err == nil {
		n.tunnel = t
	}
	return link, err
}

// find returns nil for a link that is not there.
func find(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil, nil
	}
	return link, err
}

func remove(name string) error {
	link, err := find(name)
	if link == nil {
		return err
	}
	return netlink.LinkDel(link)
}

// bringUp gives a tunnel the node's addresses in the pod range, and no others.
func bringUp(link netlink.Link, self Member) error {
	for _, subnet := range self.subnets() {
		own := netip.PrefixFrom(gateway(subnet), subnet.Addr().BitLen())
		if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(own), Flags: unix.IFA_F_NODAD}); err != nil {
			return err
		}
	}
	return errors.Join(dropForeign(link, self), netlink.LinkSetUp(link))
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
