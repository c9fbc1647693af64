package podnet

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

func TestNoNodeTakesAnothersRange(t *testing.T) {
	own := place{member("192.0.2.1", "10.9.0.0/24"), Ranges(plain)}
	for _, subnet := range []string{"10.9.1.0/24", "10.9.1.128/25", "10.9.0.0/16", "10.9.1.7/24", "10.9.0.0/24", "192.0.2.0/24", "fd00::/24"} {
		r, victim, thief := newRoster(), member("192.0.2.2", "10.9.1.0/24"), member("192.0.2.3", subnet)
		victim.Created, thief.Created = "2026-12-25T12:00:00Z", "2026-12-25T12:00:01Z"
		r.put("victim", victim)
		r.put("a-thief", thief)
		if got := r.rightful(own); len(got) != 1 || got[0].Member != victim {
			t.Errorf("with a claim to %s the peers are %v", subnet, got)
		}
	}
}

// peerTable takes changes as the kernel does.
type peerTable struct {
	peers  map[wgtypes.Key]wgtypes.Peer
	writes int
}

func (k *peerTable) replace(from, to []peer) error {
	for _, c := range peerChanges(wireGuardPeers(from), wireGuardPeers(to)) {
		k.writes++
		if k.peers[c.PublicKey] = (wgtypes.Peer{PublicKey: c.PublicKey, Endpoint: c.Endpoint, AllowedIPs: c.AllowedIPs}); c.Remove {
			delete(k.peers, c.PublicKey)
		}
	}
	return nil
}

func TestASingleChangeTouchesOneWireGuardPeer(t *testing.T) {
	n, random, alone := withPeers(), rand.New(rand.NewPCG(3, 4)), 0
	n.own = place{member("192.0.2.1", "10.9.0.0/24"), Ranges(plain)}
	kernel := &peerTable{}
	for i := range 400 {
		if n.tunnel == nil {
			n.tunnel, kernel.peers = kernel, map[wgtypes.Key]wgtypes.Peer{}
			must.Do(kernel.replace(nil, n.others.rightful(n.own)))
		}
		name, m := fmt.Sprint(random.IntN(5)), member(fmt.Sprint("192.0.2.", 2+random.IntN(3)), fmt.Sprintf("10.9.%d.0/24", random.IntN(30)))
		s := seed{byte(random.IntN(30))}
		m.Claim = []string{"", s.claim("another"), s.claim(name)}[min(random.IntN(8), 2)]
		if kernel.writes = 0; !n.SetPeer(name, []Member{{}, m}[min(random.IntN(5), 1)]) {
			continue
		}
		alone++
		if left := peerChanges(slices.Collect(maps.Values(kernel.peers)), wireGuardPeers(n.others.rightful(n.own))); len(left) > 0 || kernel.writes > 2 {
			t.Fatalf("step %d took %d writes and left %v", i, kernel.writes, left)
		}
	}
	if alone < 200 {
		t.Errorf("only %d changes needed no repair", alone)
	}
}

func TestTheKeyStaysUnlessItIsDamaged(t *testing.T) {
	n := &Network{KeyFile: filepath.Join(t.TempDir(), "key")}
	first := must.Get(n.Claim("w1"))
	if again, mode := must.Get(n.Claim("w1")), must.Get(os.Stat(n.KeyFile)).Mode(); again != first || mode != 0o600 {
		t.Errorf("%s became %s, in a file of mode %s", first, again, mode)
	}
	must.Do(os.Truncate(n.KeyFile, 7))
	if next := must.Get(n.Claim("w1")); next == first || next == (seed{}).claim("w1") {
		t.Errorf("after damage the claim is %s", next)
	}
}

// neighbour is another namespace, at the far end of a veth.
func neighbour(t *testing.T, near, far string) (netns.NsHandle, *netlink.Handle, netlink.Link) {
	home := must.Get(netns.Get())
	defer home.Close()
	ns := must.Get(netns.New())
	must.Do(netns.Set(home))
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.MTU, veth.PeerName, veth.PeerNamespace = near, 1450, far, netlink.NsFd(ns)
	must.Do(errors.Join(netlink.LinkAdd(veth), netlink.LinkSetUp(veth)))
	there := must.Get(netlink.NewHandleAt(ns, unix.NETLINK_ROUTE))
	t.Cleanup(func() { there.Close(); ns.Close() })
	must.Do(there.LinkSetUp(must.Get(there.LinkByName(far))))
	return ns, there, veth
}

func TestWithEncryptionNoPodsPacketCrossesTheCard(t *testing.T) {
	need.Tool(t, "nft")
	ownNetwork(t)
	ns, there, card := neighbour(t, "card", "card")
	home := must.Get(netns.Get())
	defer home.Close()
	listen := func(in netns.NsHandle, h *netlink.Handle, address string) net.PacketConn {
		p := netip.MustParsePrefix(address)
		must.Do(errors.Join(netns.Set(in), h.AddrAdd(must.Get(h.LinkByName(card.Attrs().Name)), &netlink.Addr{IPNet: ipNet(p), Flags: unix.IFA_F_NODAD})))
		c := must.Get(net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(p.Addr(), 9))))
		t.Cleanup(func() { c.Close() })
		must.Do(netns.Set(home))
		return c
	}
	passes := func(from, to net.PacketConn, wait time.Duration) bool {
		_, _ = from.WriteTo([]byte("x"), to.LocalAddr())
		must.Do(to.SetDeadline(time.Now().Add(wait)))
		_, _, err := to.ReadFrom(make([]byte, 1))
		return errors.Join(err, to.SetDeadline(time.Time{})) == nil
	}
	encrypted := plain
	encrypted.Encryption = "wireguard"
	// Each subnet has the pod range in it, so that the card is the way there.
	for _, c := range [][3]string{{"10.1.0.1/8", "10.1.0.2/8", "10.9.1.5/8"}, {"fd00:1::1/16", "fd00:1::2/16", "fd00::5/16"}} {
		node, machine, pod := listen(home, &netlink.Handle{}, c[0]), listen(ns, there, c[1]), listen(ns, there, c[2])
		must.Do(withPeers().Filter(t.Context(), encrypted))
		if !passes(node, machine, 5*time.Second) || !passes(machine, node, 5*time.Second) {
			t.Errorf("%s is cut off from another machine", c[0])
		}
		if passes(node, pod, 100*time.Millisecond) || passes(pod, node, 100*time.Millisecond) {
			t.Errorf("a packet of %s passed in plain text", c[2])
		}
		must.Do(withPeers().Filter(t.Context(), plain))
		if !passes(node, pod, 5*time.Second) || !passes(pod, node, 5*time.Second) {
			t.Errorf("%s stays cut off without encryption", c[2])
		}
	}
}

func TestRunningPodsGetTheNewMTU(t *testing.T) {
	ownNetwork(t)
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: Bridge, MTU: 1450}}
	ns, inside, port := neighbour(t, "veth1", "eth0")
	dir := t.TempDir()
	must.Do(errors.Join(netlink.LinkAdd(bridge), netlink.LinkSetMaster(port, bridge),
		os.Symlink(fmt.Sprint("/proc/self/fd/", int(ns)), dir+"/pod"), os.Symlink("gone", dir+"/ended"), os.WriteFile(dir+"/unmounted", nil, 0o600)))
	for _, mtu := range []int{1440, 1450} {
		must.Do(resizePods(dir+"/*", mtu))
		for _, link := range []netlink.Link{must.Get(inside.LinkByName("eth0")), must.Get(find("veth1")), must.Get(find(Bridge))} {
			if a := link.Attrs(); a.MTU != mtu {
				t.Errorf("%s has %d, want %d", a.Name, a.MTU, mtu)
			}
		}
	}
}
