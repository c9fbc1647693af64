package harness

import (
	"errors"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// AddAddresses gives the lab's gateway more addresses, each with its prefix length. They exist only in the lab's closed network.
func (p *Project) AddAddresses(addresses ...string) {
	p.t.Helper()
	Must(p.t, Inside(p.Network(), func() error {
		bridge, err := netlink.LinkByName("mainland")
		for _, text := range addresses {
			address, errParse := netlink.ParseAddr(text)
			if err = errors.Join(err, errParse); err == nil {
				address.Flags = unix.IFA_F_NODAD
				err = netlink.AddrAdd(bridge, address)
			}
		}
		return err
	}))
}

// StandIn answers at addresses in a network until the test ends: with text over HTTP, and with an echo over UDP.
func StandIn(t testing.TB, ns netns.NsHandle, text string, addresses ...string) {
	t.Helper()
	Must(t, Inside(ns, func() error {
		for _, address := range addresses {
			l, err := net.Listen("tcp", address)
			if err != nil {
				return err
			}
			server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) })}
			go func() { _ = server.Serve(l) }()
			t.Cleanup(func() { server.Close() })
			conn, err := net.ListenPacket("udp", address)
			if err != nil {
				return err
			}
			t.Cleanup(func() { conn.Close() })
			go func() {
				for packet := make([]byte, 1500); ; {
					n, from, err := conn.ReadFrom(packet)
					if err != nil {
						return
					}
					_, _ = conn.WriteTo(packet[:n], from)
				}
			}()
		}
		return nil
	}))
}
