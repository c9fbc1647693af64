package host

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/test/need"
)

func TestAddressByLinkOrSubnet(t *testing.T) {
	need.Root(t)
	// The thread stays locked, so it ends with the test and takes the namespace along.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Fatal(err)
	}
	for name, addresses := range map[string][]string{"eth0": {"192.0.2.1/24"}, "eth1": {"198.51.100.9/24", "198.51.100.2/24"}} {
		link := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: name}}
		err := netlink.LinkAdd(link)
		for _, text := range addresses {
			if address, _ := netlink.ParseAddr(text); err == nil {
				err = netlink.AddrAdd(link, address)
			}
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if got, err := Address("eth1", netip.Prefix{}); got.String() != "198.51.100.9" {
		t.Errorf("by link: %v, %v", got, err)
	}
	if got, err := Address("", netip.MustParsePrefix("198.51.100.0/30")); got.String() != "198.51.100.2" {
		t.Errorf("by subnet: %v, %v", got, err)
	}
	if _, err := Address("eth2", netip.Prefix{}); err == nil || !strings.Contains(err.Error(), "192.0.2.1 on eth0") {
		t.Errorf("by a missing link: %v", err)
	}
}

func TestTheAddressDoesNotGoByWhoseLeaseCameFirst(t *testing.T) {
	need.Root(t)
	runtime.LockOSThread()
	for _, order := range [][]int{{0, 1, 2}, {2, 1, 0}, {1, 0, 2}} {
		err := unix.Unshare(unix.CLONE_NEWNET)
		for _, n := range order {
			link := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: []string{"ens10", "ens3", "ens2"}[n]}}
			address, _ := netlink.ParseAddr(fmt.Sprintf("198.18.%d.9/24", n))
			err = errors.Join(err, netlink.LinkAdd(link), netlink.LinkSetUp(link), netlink.AddrAdd(link, address))
			err = errors.Join(err, netlink.RouteAppend(&netlink.Route{LinkIndex: link.Index, Gw: net.IPv4(198, 18, byte(n), 1), Priority: 100 + n/2}))
		}
		if got, errAddress := Address("", netip.Prefix{}); err != nil || got.String() != "198.18.1.9" {
			t.Errorf("in the order %v: %v, %v", order, got, errors.Join(err, errAddress))
		}
	}
}
