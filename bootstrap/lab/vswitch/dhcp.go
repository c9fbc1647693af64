package vswitch

import (
	"net"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// answerDHCP returns the reply to a frame that asks for an address, and otherwise nil.
func (s *Switch) answerDHCP(frame header.Ethernet, lease netip.Addr) []byte {
	payload, ok := udpPayload(frame, dhcpv4.ServerPort)
	if !ok {
		return nil
	}
	request, err := dhcpv4.FromBytes(payload)
	if err != nil {
		return nil
	}
	kind := dhcpv4.MessageTypeOffer
	if request.MessageType() == dhcpv4.MessageTypeRequest {
		kind = dhcpv4.MessageTypeAck
	} else if request.MessageType() != dhcpv4.MessageTypeDiscover {
		return nil
	}
	gateway := net.IP(s.gateway.Addr().AsSlice())
	reply, err := dhcpv4.NewReplyFromRequest(request,
		dhcpv4.WithMessageType(kind), dhcpv4.WithYourIP(lease.AsSlice()), dhcpv4.WithNetmask(net.CIDRMask(s.gateway.Bits(), 32)),
		dhcpv4.WithRouter(gateway), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(gateway)),
		dhcpv4.WithOption(dhcpv4.OptNTPServers(gateway)),
		// CoreDNS does not start without a name server, even if that one refuses every query.
		dhcpv4.WithDNS(gateway), dhcpv4.WithOption(dhcpv4.OptIPAddressLeaseTime(365*24*time.Hour)))
	if err != nil {
		return nil
	}
	s.mu.Lock()
	reply.BootFileName = s.bootFile
	shape := s.shape
	s.mu.Unlock()
	if shape != nil {
		shape(request, reply)
	}
	if request.IsBroadcast() {
		lease = netip.AddrFrom4([4]byte{255, 255, 255, 255})
	}
	return udpFrame(gatewayMAC, frame.SourceAddress(),
		netip.AddrPortFrom(s.gateway.Addr(), dhcpv4.ServerPort), netip.AddrPortFrom(lease, dhcpv4.ClientPort), reply.ToBytes())
}

// OfferBoot has DHCP name a file to boot from the network. For iPXE it may be a URL.
func (s *Switch) OfferBoot(file string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bootFile = file
}

// ShapeLeases lets shape change each answer of DHCP before it is sent.
func (s *Switch) ShapeLeases(shape func(request, reply *dhcpv4.DHCPv4)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shape = shape
}

// udpPayload returns the data of a frame that is a UDP datagram to port.
func udpPayload(frame header.Ethernet, port uint16) ([]byte, bool) {
	if len(frame) < header.EthernetMinimumSize || frame.Type() != header.IPv4ProtocolNumber {
		return nil, false
	}
	ip := header.IPv4(frame[header.EthernetMinimumSize:])
	if !ip.IsValid(len(ip)) || ip.TransportProtocol() != header.UDPProtocolNumber || ip.PayloadLength() < header.UDPMinimumSize {
		return nil, false
	}
	datagram := header.UDP(ip.Payload())
	return datagram.Payload(), datagram.DestinationPort() == port
}

func udpFrame(fromMAC, toMAC tcpip.LinkAddress, from, to netip.AddrPort, payload []byte) []byte {
	frame := append(make([]byte, header.EthernetMinimumSize+header.IPv4MinimumSize+header.UDPMinimumSize), payload...)
	ip := header.IPv4(frame[header.EthernetMinimumSize:])
	datagram := header.UDP(ip[header.IPv4MinimumSize:])
	header.Ethernet(frame).Encode(&header.EthernetFields{SrcAddr: fromMAC, DstAddr: toMAC, Type: header.IPv4ProtocolNumber})
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip)), TTL: 64, Protocol: uint8(header.UDPProtocolNumber),
		SrcAddr: stackAddress(from.Addr()), DstAddr: stackAddress(to.Addr()),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	datagram.Encode(&header.UDPFields{SrcPort: from.Port(), DstPort: to.Port(), Length: uint16(len(datagram))})
	return frame
}
