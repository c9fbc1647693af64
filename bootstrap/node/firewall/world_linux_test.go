package firewall

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

// box is a network namespace whose links lead only to other boxes.
type box struct {
	t  *testing.T
	ns netns.NsHandle
}

func newBox(t *testing.T) box {
	need.Root(t)
	t.Setenv("PATH", filepath.Dir(need.Tool(t, "nft"))+":"+os.Getenv("PATH"))
	made := make(chan netns.NsHandle)
	go func() {
		runtime.LockOSThread()
		made <- must.Get(netns.New())
	}()
	b := box{t, <-made}
	t.Cleanup(func() { b.ns.Close() })
	b.do(func() (err error) {
		for name, value := range map[string]string{"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1", "ipv6/conf/default/accept_dad": "0"} {
			err = errors.Join(err, os.WriteFile("/proc/sys/net/"+name, []byte(value), 0))
		}
		return err
	})
	b.configure("lo")
	return b
}

func (b box) do(f func() error) {
	b.t.Helper()
	harness.Must(b.t, harness.Inside(b.ns, f))
}

// configure takes addresses with their prefix lengths, and gateways without.
func (b box) configure(name string, addresses ...string) {
	b.t.Helper()
	b.do(func() error {
		link := must.Get(netlink.LinkByName(name))
		err := netlink.LinkSetUp(link)
		for _, text := range addresses {
			if gateway := net.ParseIP(text); gateway != nil {
				err = errors.Join(err, netlink.RouteAdd(&netlink.Route{Gw: gateway}))
				continue
			}
			address := must.Get(netlink.ParseAddr(text))
			address.Flags = unix.IFA_F_NODAD
			err = errors.Join(err, netlink.AddrAdd(link, address))
		}
		return err
	})
}

func (b box) bridge(name string, addresses ...string) {
	b.do(func() error {
		return netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: name, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, name[0]}}})
	})
	b.configure(name, addresses...)
}

// plug returns a new box whose eth0 leads to a port of b's bridge.
func (b box) plug(bridge, port string, addresses ...string) box {
	other := newBox(b.t)
	b.do(func() error {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.PeerName, veth.PeerNamespace, veth.MasterIndex = port, "eth0", netlink.NsFd(other.ns), must.Get(netlink.LinkByName(bridge)).Attrs().Index
		return netlink.LinkAdd(veth)
	})
	b.configure(port)
	other.configure("eth0", addresses...)
	return other
}

// listen answers over TCP and UDP.
func (b box) listen(addresses ...string) { harness.StandIn(b.t, b.ns, "", addresses...) }

// want tries each target, HOST:PORT or HOST:PORT/udp. One that begins with ! must not answer.
func (b box) want(targets ...string) {
	b.t.Helper()
	var wg sync.WaitGroup
	errs := make([]error, len(targets))
	for i, target := range targets {
		wg.Go(func() {
			address, closed := strings.CutPrefix(target, "!")
			address, udp := strings.CutSuffix(address, "/udp")
			patience := map[bool]time.Duration{true: 300 * time.Millisecond, false: 5 * time.Second}[closed]
			err := harness.Inside(b.ns, func() error {
				conn, err := net.DialTimeout(map[bool]string{true: "udp", false: "tcp"}[udp], netip.MustParseAddrPort(address).String(), patience)
				if err != nil {
					return err
				}
				defer conn.Close()
				if udp {
					_, _ = conn.Write([]byte("?"))
					must.Do(conn.SetDeadline(time.Now().Add(patience)))
					_, err = conn.Read(make([]byte, 1))
				}
				return err
			})
			if closed == (err == nil) {
				errs[i] = errors.Join(fmt.Errorf("%s has answered: %t", target, closed), err)
			}
		})
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		b.t.Error(err)
	}
}
