package harness

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/lab/supervisor"
)

// Network finds a container lab's network, which has no name, among its supervisor's descriptors.
func (p *Project) Network() netns.NsHandle {
	p.t.Helper()
	pid, err := supervisor.PID(p.Lab())
	Must(p.t, err)
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, path := range descriptors {
		if target, _ := os.Readlink(path); !strings.HasPrefix(target, "net:") {
			continue
		}
		ns, err := netns.GetFromPath(path)
		Must(p.t, err)
		links, err := netlink.NewHandleAt(ns, unix.NETLINK_ROUTE)
		Must(p.t, err)
		_, err = links.LinkByName("mainland")
		if links.Close(); err == nil {
			// The lab must be able to leave nothing behind.
			p.t.Cleanup(func() { ns.Close() })
			return ns
		}
		ns.Close()
	}
	p.t.Fatal("the lab's supervisor holds no network with a bridge named mainland")
	return netns.None()
}

// Inside calls f on a thread that ends with it. The sockets that f opens stay in that network.
func Inside(ns netns.NsHandle, f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := netns.Set(ns)
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return <-done
}

// Listen listens in a network until the test ends.
func Listen(t *testing.T, ns netns.NsHandle, address string) (l net.Listener) {
	t.Helper()
	Must(t, Inside(ns, func() (err error) {
		l, err = net.Listen("tcp4", address)
		return err
	}))
	t.Cleanup(func() { l.Close() })
	return l
}

// ServeDNS runs a resolver in a network until the test ends. answer turns each query, of one question, into its response.
func ServeDNS(t *testing.T, ns netns.NsHandle, address string, answer func(*dnsmessage.Message)) {
	t.Helper()
	var conn net.PacketConn
	Must(t, Inside(ns, func() (err error) {
		conn, err = net.ListenPacket("udp4", address)
		return err
	}))
	t.Cleanup(func() { conn.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			var m dnsmessage.Message
			if m.Unpack(packet[:n]) != nil || len(m.Questions) != 1 {
				continue
			}
			m.Response = true
			answer(&m)
			if response, err := m.Pack(); err == nil {
				_, _ = conn.WriteTo(response, from)
			}
		}
	}()
}
