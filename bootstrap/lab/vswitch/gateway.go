package vswitch

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
)

const (
	gatewayMAC = tcpip.LinkAddress("\x02kiln\x01")
	nic        = 1
)

// newStack returns a TCP/IP stack with one interface, whose frames pass through link.
func newStack(mac tcpip.LinkAddress, address netip.Prefix) (*stack.Stack, *channel.Endpoint, error) {
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	link := channel.New(queueLength, mtu+header.EthernetMinimumSize, mac)
	own := tcpip.AddressWithPrefix{Address: stackAddress(address.Addr()), PrefixLen: address.Bits()}
	err := s.CreateNIC(nic, ethernet.New(link))
	if err == nil {
		err = s.AddProtocolAddress(nic, tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: own}, stack.AddressProperties{})
	}
	if err != nil {
		s.Destroy()
		return nil, nil, fmt.Errorf("making the lab's network at %s: %s", address, err)
	}
	s.AddRoute(tcpip.Route{Destination: own.Subnet(), NIC: nic})
	return s, link, nil
}

func (s *Switch) startGateway() error {
	if !s.gateway.Addr().Is4() {
		return fmt.Errorf("the lab's gateway %s is not an IPv4 address", s.gateway)
	}
	st, link, err := newStack(gatewayMAC, s.gateway)
	if err != nil {
		return err
	}
	s.stack = st
	if err := s.startClock(s.gateway.Addr()); err != nil {
		st.Destroy()
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.stop = func() { cancel(); st.Close() }
	if s.uplink != nil {
		s.openUplink(ctx)
	}
	go drain(ctx, link, func(frame []byte) { s.forward(s.host, frame) })
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case frame := <-s.host.queue:
				if s.admit(frame) {
					inject(link, frame)
				}
			}
		}
	}()
	return nil
}

// startClock serves the time until the stack closes.
func (s *Switch) startClock(address netip.Addr) error {
	conn, err := s.ListenPacket(netip.AddrPortFrom(address, ntpPort))
	if err == nil {
		go serveTime(conn)
	}
	return err
}

// AddAddress gives the gateway one more address, outside its subnet, and serves the time there too. It exists on this switch alone.
func (s *Switch) AddAddress(address netip.Addr) error {
	own := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: stackAddress(address).WithPrefix()}
	if err := s.stack.AddProtocolAddress(nic, own, stack.AddressProperties{PEB: stack.NeverPrimaryEndpoint}); err != nil {
		return fmt.Errorf("giving the lab's gateway the address %s: %s", address, err)
	}
	return s.startClock(address)
}

// admit says whether a frame is for the gateway.
func (s *Switch) admit(frame header.Ethernet) bool {
	if frame.Type() != arp.ProtocolNumber {
		return frame.DestinationAddress() == gatewayMAC
	}
	packet := header.ARP(frame[header.EthernetMinimumSize:])
	if !packet.IsValid() {
		return false
	}
	// The stack by itself would miss the announcement that a virtual IP has moved.
	target := tcpip.AddrFromSlice(packet.ProtocolAddressTarget())
	if target == tcpip.AddrFromSlice(packet.ProtocolAddressSender()) {
		_ = s.stack.RemoveNeighbor(nic, ipv4.ProtocolNumber, target)
	}
	// With an uplink it would answer requests for every address.
	return packet.Op() == header.ARPReply || target == stackAddress(s.gateway.Addr())
}

func drain(ctx context.Context, link *channel.Endpoint, send func(frame []byte)) {
	for packet := link.ReadContext(ctx); packet != nil; packet = link.ReadContext(ctx) {
		frame := packet.ToBuffer()
		send(frame.Flatten())
		frame.Release()
		packet.DecRef()
	}
}

func inject(link *channel.Endpoint, frame []byte) {
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame)})
	link.InjectInbound(0, packet)
	packet.DecRef()
}

// Listen accepts the machines' TCP connections to a port of the gateway.
func (s *Switch) Listen(port uint16) (net.Listener, error) {
	return s.ListenAt(netip.AddrPortFrom(s.gateway.Addr(), port))
}

// ListenAt is Listen for any of the gateway's addresses.
func (s *Switch) ListenAt(at netip.AddrPort) (net.Listener, error) {
	l, err := gonet.ListenTCP(s.stack, fullAddress(at), ipv4.ProtocolNumber)
	if err != nil {
		return nil, err
	}
	return l, nil
}

// ListenPacket is ListenAt for UDP.
func (s *Switch) ListenPacket(at netip.AddrPort) (net.PacketConn, error) {
	conn, err := gonet.DialUDP(s.stack, new(fullAddress(at)), nil, ipv4.ProtocolNumber)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// Dial connects from the gateway to a machine.
func (s *Switch) Dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	if !s.gateway.Contains(to.Addr()) {
		return nil, fmt.Errorf("%s is not on the lab's network %s", to.Addr(), s.gateway.Masked())
	}
	conn, err := gonet.DialContextTCP(ctx, s.stack, fullAddress(to), ipv4.ProtocolNumber)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func stackAddress(a netip.Addr) tcpip.Address { return tcpip.AddrFromSlice(a.AsSlice()) }

func fullAddress(a netip.AddrPort) tcpip.FullAddress {
	return tcpip.FullAddress{NIC: nic, Addr: stackAddress(a.Addr()), Port: a.Port()}
}
