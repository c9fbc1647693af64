// Package vswitch is an Ethernet switch in user space, with a gateway that lives
// in this process. It opens no socket of the host's unless it is given an Uplink,
// so its default route leads nowhere.
package vswitch

import (
	"bufio"
	"encoding/binary"
	"io"
	"net/netip"
	"slices"
	"sync"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

const (
	mtu      = 1500
	maxFrame = 1 << 16
	// queueLength frames wait for a slow or paused machine; further ones are lost.
	queueLength = 1024
)

// Switch is one network segment.
type Switch struct {
	gateway netip.Prefix
	uplink  *Uplink
	stack   *stack.Stack
	host    *port
	stop    func()

	mu       sync.Mutex
	ports    map[*port]bool
	known    map[tcpip.LinkAddress]*port
	island   []netip.Addr
	bootFile string
	shape    func(request, reply *dhcpv4.DHCPv4)
}

type port struct {
	address netip.Addr
	queue   chan []byte
}

func (p *port) send(frame []byte) {
	select {
	case p.queue <- frame:
	default:
	}
}

// New starts a switch whose gateway has the given address and subnet. With a nil
// uplink the network is closed.
func New(gateway netip.Prefix, uplink *Uplink) (*Switch, error) {
	host := &port{address: gateway.Addr(), queue: make(chan []byte, queueLength)}
	s := &Switch{
		gateway: gateway, uplink: uplink, host: host,
		ports: map[*port]bool{host: true}, known: map[tcpip.LinkAddress]*port{gatewayMAC: host},
	}
	if err := s.startGateway(); err != nil {
		return nil, err
	}
	return s, nil
}

// Attach plugs in a machine, whose DHCP lease is address, until conn ends. Each
// frame on conn follows its length, as QEMU's socket network sends them.
func (s *Switch) Attach(conn io.ReadWriteCloser, address netip.Addr) {
	p := &port{address: address, queue: make(chan []byte, queueLength)}
	s.mu.Lock()
	s.ports[p] = true
	s.mu.Unlock()
	go func() {
		for frame := range p.queue {
			// The reader sees a broken connection too, and ends the port.
			_, _ = conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
		}
	}()
	go func() {
		defer conn.Close()
		defer s.detach(p)
		for r := bufio.NewReaderSize(conn, maxFrame); ; {
			frame, err := readFrame(r)
			if err != nil {
				return
			}
			if reply := s.answerDHCP(frame, address); reply != nil {
				p.send(reply)
			} else {
				s.forward(p, frame)
			}
		}
	}()
}

func readFrame(r io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size > maxFrame {
		return nil, io.ErrShortBuffer
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(r, frame)
	return frame, err
}

func (s *Switch) detach(p *port) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ports, p)
	close(p.queue)
}

func (s *Switch) forward(from *port, frame header.Ethernet) {
	if len(frame) < header.EthernetMinimumSize {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if source := frame.SourceAddress(); header.IsValidUnicastEthernetAddress(source) && source != gatewayMAC {
		s.known[source] = from
	}
	only := s.known[frame.DestinationAddress()]
	for to := range s.ports {
		if to != from && (to == only || !s.ports[only]) &&
			slices.Contains(s.island, from.address) == slices.Contains(s.island, to.address) {
			to.send(frame)
		}
	}
}

// Partition cuts the machines with these leases off from the others and from the
// gateway, until the next call.
func (s *Switch) Partition(island []netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.island = slices.Clone(island)
}

// Close ends the gateway and its connections.
func (s *Switch) Close() { s.stop() }
