package podnet

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

var errNoWireGuard = errors.New("this kernel has no WireGuard; remove cluster.network.encryption, or for a lab use --driver vm")

// loadSeed makes one if the file is missing or damaged.
func loadSeed(path string) (s seed, err error) {
	stored, err := os.ReadFile(path)
	if len(stored) == len(s) {
		return seed(stored), err
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	rand.Read(s[:])
	_, err = host.WriteFile(path, s[:], 0o600)
	return s, err
}

// wireGuard takes from a peer only packets from that peer's subnets.
type wireGuard struct{}

// connectWireGuard routes the whole pod range to the device, so that what no peer can take goes nowhere.
func connectWireGuard(own place, keyFile string, peers []peer) (netlink.Link, error) {
	underlay, err := host.Interface(own.Address)
	if err != nil {
		return nil, err
	}
	link := &netlink.Wireguard{LinkAttrs: netlink.NewLinkAttrs()}
	link.Name, link.MTU = wireGuardDevice, underlay.MTU-wireGuardOverhead
	if err := netlink.LinkAdd(link); errors.Is(err, unix.EOPNOTSUPP) {
		return nil, errNoWireGuard
	} else if err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, err
	}
	s, err := loadSeed(keyFile)
	if err != nil {
		return nil, err
	}
	if err := withWireGuard(func(c *wgctrl.Client) error {
		have, err := c.Device(wireGuardDevice)
		if err != nil {
			return err
		}
		return c.ConfigureDevice(wireGuardDevice, wgtypes.Config{PrivateKey: new(s.private()), ListenPort: new(WireGuardPort), Peers: peerChanges(have.Peers, wireGuardPeers(peers))})
	}); err != nil {
		return nil, err
	}
	if err := errors.Join(netlink.LinkSetMTU(link, link.MTU), bringUp(link, own.Member)); err != nil {
		return nil, err
	}
	for _, pods := range own.ranges {
		// After the bridge's route, where one node has the whole range.
		const metric = 2048
		if err := netlink.RouteReplace(&netlink.Route{LinkIndex: link.Index, Dst: ipNet(pods), Priority: metric}); err != nil {
			return nil, fmt.Errorf("routing %s: %w", pods, err)
		}
	}
	return link, nil
}

func (wireGuard) replace(from, to []peer) error {
	return withWireGuard(func(c *wgctrl.Client) error {
		return c.ConfigureDevice(wireGuardDevice, wgtypes.Config{Peers: peerChanges(wireGuardPeers(from), wireGuardPeers(to))})
	})
}

func withWireGuard(use func(*wgctrl.Client) error) error {
	c, err := wgctrl.New()
	if err != nil {
		return err
	}
	defer c.Close()
	return use(c)
}

// wireGuardPeers leaves out those without a key.
func wireGuardPeers(peers []peer) (all []wgtypes.Peer) {
	for _, p := range peers {
		w := wgtypes.Peer{PublicKey: p.key, Endpoint: net.UDPAddrFromAddrPort(netip.AddrPortFrom(p.Address, WireGuardPort))}
		for _, s := range p.subnets() {
			w.AllowedIPs = append(w.AllowedIPs, *ipNet(s))
		}
		if p.key != (wgtypes.Key{}) {
			all = append(all, w)
		}
	}
	return all
}

// peerChanges leaves alone the peers that are as they should be, and the sessions of those that only move.
func peerChanges(have, want []wgtypes.Peer) (changes []wgtypes.PeerConfig) {
	describe := func(p wgtypes.Peer) []string {
		words := []string{p.Endpoint.String()}
		for _, allowed := range p.AllowedIPs {
			words = append(words, allowed.String())
		}
		return slices.Sorted(slices.Values(words))
	}
	spare := map[wgtypes.Key][]string{}
	for _, p := range have {
		spare[p.PublicKey] = describe(p)
	}
	for _, p := range want {
		if !slices.Equal(spare[p.PublicKey], describe(p)) {
			changes = append(changes, wgtypes.PeerConfig{PublicKey: p.PublicKey, Endpoint: p.Endpoint, AllowedIPs: p.AllowedIPs, ReplaceAllowedIPs: true})
		}
		delete(spare, p.PublicKey)
	}
	for key := range spare {
		changes = append(changes, wgtypes.PeerConfig{PublicKey: key, Remove: true})
	}
	return changes
}
