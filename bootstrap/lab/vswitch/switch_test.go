package vswitch

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

var gateway = netip.MustParsePrefix("198.18.0.1/24")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSwitch(t *testing.T, uplink *Uplink) *Switch {
	s, err := New(gateway, uplink)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

// cable is a machine's end of a port.
type cable struct {
	net.Conn
	mac     tcpip.LinkAddress
	address netip.Addr
}

func plug(t *testing.T, s *Switch, n byte) cable {
	ours, theirs := net.Pipe()
	t.Cleanup(func() { ours.Close() })
	c := cable{ours, tcpip.LinkAddress([]byte{2, 0, 0, 0, 0, n}), netip.AddrFrom4([4]byte{198, 18, 0, n})}
	s.Attach(theirs, c.address)
	return c
}

func (c cable) send(frame []byte) {
	_, _ = c.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
}

// guest is a machine with a TCP/IP stack of its own, and an echo service on port 7.
type guest struct {
	cable
	stack *stack.Stack
}

func newGuest(t *testing.T, s *Switch, n byte) guest {
	c := plug(t, s, n)
	st, link, err := newStack(c.mac, netip.PrefixFrom(c.address, gateway.Bits()))
	must(t, err)
	t.Cleanup(st.Close)
	st.AddRoute(tcpip.Route{Destination: header.IPv4EmptySubnet, Gateway: stackAddress(gateway.Addr()), NIC: nic})
	go drain(t.Context(), link, c.send)
	go func() {
		for frame, err := readFrame(c); err == nil; frame, err = readFrame(c) {
			inject(link, frame)
		}
	}()
	l, err := gonet.ListenTCP(st, tcpip.FullAddress{Port: 7}, ipv4.ProtocolNumber)
	must(t, err)
	go echo(l)
	return guest{c, st}
}

func echo(l net.Listener) {
	for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
		go func() { _, _ = io.Copy(conn, conn); conn.Close() }()
	}
}

func (g guest) dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	return gonet.DialContextTCP(ctx, g.stack, fullAddress(to), ipv4.ProtocolNumber)
}

func (g guest) dialUDP(_ context.Context, to netip.AddrPort) (net.Conn, error) {
	address := fullAddress(to)
	return gonet.DialUDP(g.stack, nil, &address, ipv4.ProtocolNumber)
}

// wantEcho is patient where it expects an answer, and brief where it expects none.
func wantEcho(t *testing.T, want bool, dial func(context.Context, netip.AddrPort) (net.Conn, error), to string) {
	t.Helper()
	deadline := time.Now().Add(map[bool]time.Duration{true: 20 * time.Second, false: 150 * time.Millisecond}[want])
	ctx, cancel := context.WithDeadline(t.Context(), deadline)
	defer cancel()
	reply := make([]byte, 5)
	conn, err := dial(ctx, netip.MustParseAddrPort(to))
	if err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(deadline)
		_, _ = conn.Write([]byte("hello"))
		_, err = io.ReadFull(conn, reply)
	}
	if (string(reply) == "hello") != want {
		t.Errorf("an echo from %s: wanted %t, got %q, %v", to, want, reply, err)
	}
}

func TestMachinesAndGatewayReachEachOtherUnlessPartitioned(t *testing.T) {
	s := newSwitch(t, nil)
	a, b, _ := newGuest(t, s, 10), newGuest(t, s, 11), newGuest(t, s, 12)
	l, err := s.Listen(7443)
	must(t, err)
	go echo(l)
	for _, island := range [][]netip.Addr{nil, {a.address, b.address}, nil} {
		s.Partition(island)
		wantEcho(t, true, a.dial, "198.18.0.11:7")
		wantEcho(t, true, s.Dial, "198.18.0.12:7")
		wantEcho(t, island == nil, a.dial, "198.18.0.12:7")
		wantEcho(t, island == nil, a.dial, "198.18.0.1:7443")
		wantEcho(t, island == nil, s.Dial, "198.18.0.10:7")
	}
}

func TestAPausedMachineHoldsNobodyUp(t *testing.T) {
	s := newSwitch(t, nil)
	plug(t, s, 20)
	noisy := plug(t, s, 21)
	noisy.send([]byte{1, 2, 3})
	for range 3 * queueLength {
		noisy.send(udpFrame(noisy.mac, header.EthernetBroadcastAddress, netip.AddrPortFrom(noisy.address, 9), netip.AddrPortFrom(noisy.address, 9), nil))
	}
	newGuest(t, s, 10)
	wantEcho(t, true, s.Dial, "198.18.0.10:7")
}

func TestClosedNetworkLeadsNowhere(t *testing.T) {
	host, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer host.Close()
	go echo(host)
	_, port, _ := net.SplitHostPort(host.Addr().String())

	s := newSwitch(t, nil)
	l, err := s.Listen(7443)
	must(t, err)
	go echo(l)
	g := newGuest(t, s, 10)
	wantEcho(t, true, g.dial, "198.18.0.1:7443")
	// The gateway is not the host, takes no packet for another address, and has no DNS.
	wantEcho(t, false, g.dial, "198.18.0.1:"+port)
	wantEcho(t, false, g.dial, "198.18.1.1:7443")
	wantEcho(t, false, g.dialUDP, "198.18.0.1:53")
	if dropped := s.stack.Stats().IP.InvalidDestinationAddressesReceived.Value(); dropped == 0 {
		t.Error("the packet for another network did not end at the gateway")
	}
	wantEcho(t, false, s.Dial, host.Addr().String())
}

func TestUplinkCarriesOnlyWhatIsForTheOutside(t *testing.T) {
	var mu sync.Mutex
	var dialed []string
	s := newSwitch(t, &Uplink{Resolver: netip.MustParseAddrPort("192.0.2.53:53"), Dial: func(_ context.Context, network, to string) (net.Conn, error) {
		mu.Lock()
		defer mu.Unlock()
		dialed = append(dialed, network+" "+to)
		ours, theirs := net.Pipe()
		go func() { _, _ = io.Copy(theirs, theirs) }()
		return ours, nil
	}})
	g := newGuest(t, s, 10)
	wantEcho(t, true, g.dial, "192.0.2.1:443")
	wantEcho(t, true, g.dialUDP, "198.18.0.1:53")
	wantEcho(t, false, g.dial, "198.18.0.1:22")
	for _, local := range [][4]byte{{127, 0, 0, 1}, {169, 254, 1, 1}, {}} {
		s.dialOut(t.Context(), "tcp", stack.TransportEndpointID{LocalAddress: tcpip.AddrFrom4(local), LocalPort: 80})
	}
	mu.Lock()
	defer mu.Unlock()
	if want := []string{"tcp 192.0.2.1:443", "udp 192.0.2.53:53"}; !slices.Equal(dialed, want) {
		t.Errorf("dialed %v, want %v", dialed, want)
	}
}

func TestDHCPGivesTheFixedLease(t *testing.T) {
	c := plug(t, newSwitch(t, nil), 10)
	exchange := func(request *dhcpv4.DHCPv4, err error) *dhcpv4.DHCPv4 {
		must(t, err)
		c.send(udpFrame(c.mac, header.EthernetBroadcastAddress, netip.MustParseAddrPort("0.0.0.0:68"), netip.MustParseAddrPort("255.255.255.255:67"), request.ToBytes()))
		frame, err := readFrame(c)
		must(t, err)
		payload, _ := udpPayload(frame, dhcpv4.ClientPort)
		reply, err := dhcpv4.FromBytes(payload)
		must(t, err)
		return reply
	}
	ack := exchange(dhcpv4.NewRequestFromOffer(exchange(dhcpv4.NewDiscovery(net.HardwareAddr(c.mac)))))
	if ack.MessageType() != dhcpv4.MessageTypeAck || ack.YourIPAddr.String() != "198.18.0.10" ||
		ack.SubnetMask().String() != "ffffff00" || ack.Router()[0].String() != "198.18.0.1" || ack.DNS()[0].String() != "198.18.0.1" {
		t.Error(ack.Summary())
	}
}

func TestAFurtherAddressExistsOnOneSwitch(t *testing.T) {
	at := netip.MustParseAddrPort("192.0.2.1:7")
	s := newSwitch(t, nil)
	must(t, s.AddAddress(at.Addr()))
	l, err := s.ListenAt(at)
	must(t, err)
	go echo(l)
	wantEcho(t, true, newGuest(t, s, 2).dial, at.String())
	wantEcho(t, false, newGuest(t, newSwitch(t, nil), 2).dial, at.String())
}
