package cloud

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/rfc1035label"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/kiln/kiln/bootstrap/lab/vswitch"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

// network is a closed switch.
type network struct {
	*vswitch.Switch
	t         *testing.T
	addresses []netip.Addr
}

// newNetwork takes the gateway's address and subnet. With /0 it reaches a machine whose address is anywhere.
func newNetwork(t *testing.T, gateway string) *network {
	own := netip.MustParsePrefix(gateway)
	s, err := vswitch.New(own, nil)
	harness.Must(t, err)
	t.Cleanup(s.Close)
	return &network{s, t, []netip.Addr{own.Addr()}}
}

// host has the gateway answer at an address, where it then serves the time.
func (n *network) host(address string) netip.Addr {
	a := netip.MustParseAddr(address)
	if !slices.Contains(n.addresses, a) {
		harness.Must(n.t, n.AddAddress(a))
		n.addresses = append(n.addresses, a)
	}
	return a
}

func (n *network) listen(hostPort string) net.Listener {
	at := netip.MustParseAddrPort(hostPort)
	n.host(at.Addr().String())
	l, err := n.ListenAt(at)
	harness.Must(n.t, err)
	n.t.Cleanup(func() { l.Close() })
	return l
}

// resolve is a name server that knows only these names, whose addresses it gives to the gateway.
func (n *network) resolve(address string, names map[string]string) {
	known := map[string][4]byte{}
	for name, to := range names {
		known[name+"."] = n.host(to).As4()
	}
	conn, err := n.ListenPacket(netip.AddrPortFrom(n.host(address), 53))
	harness.Must(n.t, err)
	go func() {
		for packet := make([]byte, 1500); ; {
			size, from, err := conn.ReadFrom(packet)
			if errors.Is(err, io.EOF) {
				return
			}
			var m dnsmessage.Message
			if m.Unpack(packet[:size]) != nil || len(m.Questions) != 1 {
				continue
			}
			m.Response, m.RecursionAvailable = true, true
			q := m.Questions[0]
			if a, ok := known[q.Name.String()]; !ok {
				m.RCode = dnsmessage.RCodeNameError
			} else if q.Type == dnsmessage.TypeA {
				m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 60}, Body: &dnsmessage.AResource{A: a}}}
			}
			if reply, err := m.Pack(); err == nil {
				_, _ = conn.WriteTo(reply, from)
			}
		}
	}()
}

// lease is what DHCP offers. Empty fields are left out.
type lease struct {
	address                      string
	router, dns, ntp             string
	hostname, domain, wireServer string
	search                       []string
	// routes are destinations and their gateways.
	routes [][2]string
	mtu    uint16
	delay  time.Duration
}

func (l lease) shape(reply *dhcpv4.DHCPv4) {
	const azureEndpoint = dhcpv4.GenericOptionCode(245)
	set := func(code dhcpv4.OptionCode, value []byte) {
		if reply.Options.Del(code); len(value) > 0 {
			reply.Options.Update(dhcpv4.OptGeneric(code, value))
		}
	}
	ip := func(text string) net.IP { return net.ParseIP(text).To4() }
	var routes dhcpv4.Routes
	for _, r := range l.routes {
		_, to, _ := net.ParseCIDR(r[0])
		routes = append(routes, &dhcpv4.Route{Dest: to, Router: ip(r[1])})
	}
	set(dhcpv4.OptionSubnetMask, net.CIDRMask(netip.MustParsePrefix(l.address).Bits(), 32))
	set(dhcpv4.OptionRouter, ip(l.router))
	set(dhcpv4.OptionDomainNameServer, ip(l.dns))
	set(dhcpv4.OptionNTPServers, ip(l.ntp))
	set(azureEndpoint, ip(l.wireServer))
	set(dhcpv4.OptionHostName, []byte(l.hostname))
	set(dhcpv4.OptionDomainName, []byte(l.domain))
	set(dhcpv4.OptionDNSDomainSearchList, (&rfc1035label.Labels{Labels: l.search}).ToBytes())
	set(dhcpv4.OptionClasslessStaticRoute, routes.ToBytes())
	if l.mtu != 0 {
		set(dhcpv4.OptionInterfaceMTU, binary.BigEndian.AppendUint16(nil, l.mtu))
	}
	time.Sleep(l.delay)
}

type card struct {
	network *network
	address netip.Addr
	// vlan, unless it is zero, is the only one that the card's port carries.
	vlan     uint16
	clientID atomic.Value
}

// addCard gives the machine its first or second card. A lease without an address stands for a network without DHCP.
func (i *Instance) addCard(mac string, n *network, l lease) *card {
	c := &card{network: n}
	if i.cards = append(i.cards, c); len(i.cards) == 1 {
		i.Config.MAC = must.Get(net.ParseMAC(mac))
	} else {
		i.Config.SecondMAC = must.Get(net.ParseMAC(mac))
	}
	if l.address == "" {
		c.address = netip.IPv4Unspecified()
		n.ShapeLeases(func(_, reply *dhcpv4.DHCPv4) { reply.UpdateOption(dhcpv4.OptMessageType(dhcpv4.MessageTypeNak)) })
		return c
	}
	c.address = netip.MustParsePrefix(l.address).Addr()
	n.ShapeLeases(func(request, reply *dhcpv4.DHCPv4) {
		c.clientID.Store(request.Options.Get(dhcpv4.OptionClientIdentifier))
		l.shape(reply)
	})
	return c
}

// ClientID is what the first card last called itself to DHCP, or nil if it has not asked.
func (i *Instance) ClientID() []byte {
	id, _ := i.cards[0].clientID.Load().([]byte)
	return id
}

func (i *Instance) networks() (all []*network) {
	for _, c := range i.cards {
		all = append(all, c.network)
	}
	return slices.Compact(all)
}

func (c *card) plug(cable net.Conn) {
	if c.vlan == 0 {
		c.network.Attach(cable, c.address)
		return
	}
	const macs = 12
	tag := binary.BigEndian.AppendUint16([]byte{0x81, 0}, c.vlan)
	port, access := net.Pipe()
	c.network.Attach(port, c.address)
	go copyFrames(cable, access, func(frame []byte) []byte { return slices.Insert(frame, macs, tag...) })
	go copyFrames(access, cable, func(frame []byte) []byte {
		if len(frame) < macs+len(tag) || !slices.Equal(frame[macs:macs+len(tag)], tag) {
			return nil
		}
		return slices.Delete(frame, macs, macs+len(tag))
	})
}

// copyFrames drops those for which change returns nil.
func copyFrames(to, from net.Conn, change func([]byte) []byte) {
	defer to.Close()
	r := bufio.NewReader(from)
	for size := uint32(0); binary.Read(r, binary.BigEndian, &size) == nil; {
		frame := make([]byte, size)
		if _, err := io.ReadFull(r, frame); err != nil {
			return
		}
		if frame = change(frame); frame != nil {
			_, _ = to.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
		}
	}
}
