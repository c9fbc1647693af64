package podnet

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/need"
)

var plain = manifests.Network{Pods: netip.MustParsePrefix("10.9.0.0/16"), IPv6: manifests.IPv6{Pods: manifests.PrefixV6{Prefix: netip.MustParsePrefix("fd00::/48")}}}

func member(address, subnet string) Member {
	return Member{Address: netip.MustParseAddr(address), Subnet: netip.MustParsePrefix(subnet)}
}

// ownNetwork leaves the thread locked, so that it ends with the test and takes the namespace along.
func ownNetwork(t *testing.T) {
	need.Root(t)
	runtime.LockOSThread()
	underlay := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "eth0", MTU: 1500}}
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(netlink.LinkAdd(underlay), netlink.AddrAdd(underlay, &netlink.Addr{IPNet: ipNet(netip.MustParsePrefix("192.0.2.1/24"))})); err != nil {
		t.Fatal(err)
	}
}

func withPeers(peers ...Member) *Network {
	named := map[string]Member{}
	for i, p := range peers {
		named[fmt.Sprint(i)] = p
	}
	n := &Network{}
	n.SetPeers(named)
	return n
}

func TestSingleChangesLeaveNothingToRepair(t *testing.T) {
	ownNetwork(t)
	at := func(address, share int) Member {
		m := member(fmt.Sprint("192.0.2.", address), fmt.Sprintf("10.9.%d.0/24", share))
		m.Subnet6 = netip.MustParsePrefix(fmt.Sprintf("fd00:0:0:%d::/64", share))
		return m
	}
	n, random, alone := withPeers(), rand.New(rand.NewPCG(1, 2)), 0
	kernel := func(link netlink.Link) (all []string) {
		e, err := entriesOf(link, true)
		if err != nil {
			t.Fatal(err)
		}
		for _, entry := range e.neighbours {
			all = append(all, fmt.Sprint(entry.IP, entry.HardwareAddr))
		}
		for _, r := range e.routes {
			all = append(all, fmt.Sprint(r.Dst, r.Gw))
		}
		return slices.Sorted(slices.Values(all))
	}
	link, err := n.connect(plain, at(1, 0))
	for i := 0; i < 200 && err == nil; i++ {
		name, p := fmt.Sprint(random.IntN(4)), []Member{{}, at(2+random.IntN(3), 1+random.IntN(12))}[min(random.IntN(4), 1)]
		done := n.SetPeer(name, p)
		before := kernel(link)
		if link, err = n.connect(plain, at(1, 0)); done && !slices.Equal(before, kernel(link)) {
			t.Fatalf("step %d, %s to %v, left\n%q, want\n%q", i, name, p, before, kernel(link))
		} else if done {
			alone++
		}
	}
	if err != nil || alone < 120 {
		t.Errorf("%d changes needed no repair (%v)", alone, err)
	}
}

func TestKernelFollowsThePeers(t *testing.T) {
	need.Root(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// The thread stays locked, so it ends with the test and takes the namespace along.
	runtime.LockOSThread()
	must(unix.Unshare(unix.CLONE_NEWNET))
	underlay := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "eth0", MTU: 1400}}
	must(netlink.LinkAdd(underlay))
	must(netlink.AddrAdd(underlay, &netlink.Addr{IPNet: ipNet(netip.MustParsePrefix("192.0.2.1/24"))}))
	self := member("192.0.2.1", "10.9.0.0/24")

	var index int
	for _, step := range []struct {
		peers []Member
		want  []string
	}{
		{
			[]Member{member("192.0.2.2", "10.9.1.0/24"), member("192.0.2.3", "10.9.2.0/24")},
			[]string{"10.9.1.0 02:6b:0a:09:01:00", "10.9.1.0/24 via 10.9.1.0", "10.9.2.0 02:6b:0a:09:02:00", "10.9.2.0/24 via 10.9.2.0", "192.0.2.2 02:6b:0a:09:01:00", "192.0.2.3 02:6b:0a:09:02:00"},
		},
		{
			[]Member{member("192.0.2.9", "10.9.2.0/24")},
			[]string{"10.9.2.0 02:6b:0a:09:02:00", "10.9.2.0/24 via 10.9.2.0", "192.0.2.9 02:6b:0a:09:02:00"},
		},
		{nil, nil},
	} {
		link, err := withPeers(step.peers...).connect(plain, self)
		must(err)
		if index != 0 && link.Attrs().Index != index {
			t.Error("a change of peers made the device anew")
		}
		index = link.Attrs().Index
		if link.Attrs().MTU != 1350 {
			t.Errorf("MTU %d, want 1350", link.Attrs().MTU)
		}
		var got []string
		routes, err := netlink.RouteList(link, netlink.FAMILY_V4)
		must(err)
		for _, r := range routes {
			got = append(got, fmt.Sprint(r.Dst, " via ", r.Gw))
		}
		for _, family := range []int{unix.AF_INET, unix.AF_BRIDGE} {
			entries, err := netlink.NeighList(index, family)
			must(err)
			for _, n := range entries {
				got = append(got, fmt.Sprint(n.IP, " ", n.HardwareAddr))
			}
		}
		if slices.Sort(got); !slices.Equal(got, step.want) {
			t.Errorf("with %v the kernel has\n%q, want\n%q", step.peers, got, step.want)
		}
	}
}

func TestDualStackRoutesBothFamilies(t *testing.T) {
	ownNetwork(t)
	self, peer := member("192.0.2.1", "10.9.0.0/24"), member("192.0.2.2", "10.9.1.0/24")
	self.Subnet6, peer.Subnet6 = netip.MustParsePrefix("fd00::/64"), netip.MustParsePrefix("fd00:0:0:1::/64")
	// The second pass must find nothing in its way.
	for _, peers := range [][]Member{{peer}, {peer}, nil} {
		link, err := withPeers(peers...).connect(plain, self)
		if err != nil {
			t.Fatal(err)
		}
		routes, _ := netlink.RouteGet(net.ParseIP("fd00:0:0:1::5"))
		entries, _ := netlink.NeighList(link.Attrs().Index, unix.AF_INET6)
		known := slices.ContainsFunc(entries, func(n netlink.Neigh) bool {
			return n.IP.String() == "fd00:0:0:1::" && slices.Equal(n.HardwareAddr, peer.mac())
		})
		if len(routes) != len(peers) || known != (len(peers) > 0) {
			t.Errorf("with %v the kernel has %v and %v", peers, routes, entries)
		}
	}
}

func TestBridgeGivesUpAnEarlierShare(t *testing.T) {
	need.Root(t)
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Fatal(err)
	}
	pods := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: Bridge}}
	for link, address := range map[netlink.Link]string{&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "eth0", MTU: 1500}}: "192.0.2.1/24", pods: "10.9.3.1/24"} {
		if err := errors.Join(netlink.LinkAdd(link), netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(netip.MustParsePrefix(address))})); err != nil {
			t.Fatal(err)
		}
	}
	for _, step := range []struct {
		share string
		want  int
	}{{"10.9.3.0/24", 1}, {"10.9.1.0/24", 0}} {
		_, err := withPeers().connect(plain, member("192.0.2.1", step.share))
		if left, _ := netlink.AddrList(pods, netlink.FAMILY_V4); err != nil || len(left) != step.want {
			t.Errorf("with the share %s the bridge has %v (%v)", step.share, left, err)
		}
	}
}
