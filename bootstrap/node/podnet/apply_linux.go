package podnet

import (
	"context"
	"errors"
	"fmt"
	"maps"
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
	// Config is where the CNI configuration goes.
	Config string

	mu sync.Mutex
	// peers are the other nodes by name, and owners counts them by their subnets.
	peers  map[string]Member
	owners map[netip.Prefix]int
	// link is the index of the device, for as long as that is known to hold the peers' entries.
	link int
}

// SetPeers replaces all peers, which take effect at the next Apply.
func (n *Network) SetPeers(peers map[string]Member) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.peers, n.owners, n.link = map[string]Member{}, map[netip.Prefix]int{}, 0
	for name, p := range peers {
		n.note(name, p.routable())
	}
}

// SetPeer follows SetPeers. It adds or changes one peer, or removes it for the zero Member, and
// touches only that peer's entries in the kernel. If that will not do, it returns false, and Apply is due.
func (n *Network) SetPeer(name string, p Member) (done bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	old, p := n.peers[name], p.routable()
	if old == p {
		return true
	}
	// Nodes from before and after a restore can have one subnet, and so the same entries.
	shared := func(m Member) bool {
		return slices.ContainsFunc(m.subnets(), func(s netip.Prefix) bool { return n.owners[s] > 1 })
	}
	wasShared := shared(old)
	if n.note(name, p); n.link == 0 || wasShared || shared(p) || entriesFor(n.link, old).change(entriesFor(n.link, p)) != nil {
		n.link = 0
	}
	return n.link != 0
}

func (n *Network) note(name string, p Member) {
	for _, s := range n.peers[name].subnets() {
		if n.owners[s]--; n.owners[s] == 0 {
			delete(n.owners, s)
		}
	}
	for _, s := range p.subnets() {
		n.owners[s]++
	}
	if n.peers[name] = p; p == (Member{}) {
		delete(n.peers, name)
	}
}

// Apply compares all of this node's side with what it should be, and changes what differs.
func (n *Network) Apply(ctx context.Context, settings manifests.Network, self Member) error {
	link, err := n.connect(self)
	if err != nil {
		return fmt.Errorf("setting up %s: %w", device, err)
	}
	var rules string
	for _, pods := range Ranges(settings) {
		rules += masquerade(pods)
	}
	if err := host.Nft(ctx, rules); err != nil {
		return err
	}
	config, err := cniConfig(self.subnets(), link.Attrs().MTU)
	if err != nil {
		return err
	}
	_, err = host.WriteFile(n.Config, config, 0o644)
	return err
}

// Withdraw keeps pods from starting, on a node that has lost its share of the
// pod range with its Node. The next Node may get another.
func (n *Network) Withdraw() error { return os.RemoveAll(n.Config) }

// clearBridge takes an earlier share off the bridge, where it would hide that
// share's new owner, and have the CNI plugin refuse every pod.
func clearBridge(self Member) error {
	link, err := netlink.LinkByName(Bridge)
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

func (n *Network) connect(self Member) (netlink.Link, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.link = 0
	if err := clearBridge(self); err != nil {
		return nil, err
	}
	link, err := ensureDevice(self)
	if err != nil {
		return nil, err
	}
	have, err := entriesOf(link, self.Subnet6.IsValid())
	if err == nil {
		// By name, so that every pass does the same where two have one subnet.
		var peers []Member
		for _, name := range slices.Sorted(maps.Keys(n.peers)) {
			peers = append(peers, n.peers[name])
		}
		err = have.change(entriesFor(link.Attrs().Index, peers...))
	}
	if err == nil {
		n.link = link.Attrs().Index
	}
	return link, err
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

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
