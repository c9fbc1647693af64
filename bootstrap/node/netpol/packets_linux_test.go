package netpol

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/test/must"
)

var rounds = flag.Int("rounds", 40, "how many random changes to try with packets")

const (
	// patience is for what must arrive, and silence for what must not.
	patience = 20 * time.Second
	silence  = 300 * time.Millisecond
)

var protocolNumbers = map[string]byte{"TCP": 6, "UDP": 17, "SCTP": 132}

// opening is a connection's first packet, which ends in its id. It is made by hand, since not every kernel has sockets for SCTP.
func opening(c connection, id uint32) []byte {
	p := make([]byte, 32)
	binary.BigEndian.PutUint16(p, uint16(1024+id%64000))
	binary.BigEndian.PutUint16(p[2:], uint16(c.port))
	binary.BigEndian.PutUint32(p[28:], id)
	checksumAt := 6
	switch c.protocol {
	case "SCTP":
		copy(p[12:], []byte{1, 0, 0, 20, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1, 0, 1})
		binary.LittleEndian.PutUint32(p[8:], crc32.Checksum(p, crc32.MakeTable(crc32.Castagnoli)))
		return p
	case "TCP":
		p[12], p[13], checksumAt = 5<<4, 2, 16
	case "UDP":
		p[5] = byte(len(p))
	}
	sum := uint32(protocolNumbers[c.protocol]) + uint32(len(p))
	for word := range slices.Chunk(slices.Concat(c.from.addresses[c.family].AsSlice(), c.to.addresses[c.family].AsSlice(), p), 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(p[checksumAt:], ^uint16(sum%0xffff))
	return p
}

// wire sends openings, and notes which arrive.
type wire struct {
	sockets map[string]net.PacketConn
	next    uint32
	arrived sync.Map
}

func newWire(t *testing.T, boxes []*box) *wire {
	w := &wire{sockets: map[string]net.PacketConn{}}
	for _, b := range boxes {
		for family, network := range []string{"ip4", "ip6"} {
			for protocol, number := range protocolNumbers {
				var socket net.PacketConn
				must.Do(b.in(func() (err error) {
					socket, err = net.ListenPacket(fmt.Sprint(network, ":", number), b.addresses[family].String())
					return err
				}))
				t.Cleanup(func() { socket.Close() })
				// A node's also gets all of the tunnel's packets, and must lose none while its reader waits for a processor.
				must.Do(must.Get(socket.(*net.IPConn).SyscallConn()).Control(func(fd uintptr) {
					must.Do(unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20))
				}))
				w.sockets[fmt.Sprint(b.name, family, protocol)] = socket
				go func() {
					for p := make([]byte, 100); ; {
						if n, _, err := socket.ReadFrom(p); errors.Is(err, net.ErrClosed) {
							return
						} else if n == 32 {
							w.arrived.Store(binary.BigEndian.Uint32(p[28:]), true)
						}
					}
				}()
			}
		}
	}
	return w
}

// wrong returns the connections that did not fare as allows says.
func (w *wire) wrong(all []connection, allows func(connection) bool) (found []string) {
	first := w.next
	for _, c := range all {
		// A packet that the sender's own rules drop is an error here.
		_, _ = w.sockets[fmt.Sprint(c.from.name, c.family, c.protocol)].WriteTo(opening(c, w.next), &net.IPAddr{IP: c.to.addresses[c.family].AsSlice()})
		w.next++
	}
	for deadline, missing := time.Now().Add(patience), true; missing && time.Now().Before(deadline); {
		time.Sleep(20 * time.Millisecond)
		found, missing = nil, false
		for i, c := range all {
			if _, arrived := w.arrived.Load(first + uint32(i)); arrived != allows(c) {
				found, missing = append(found, fmt.Sprintf("%s: arrived is %t", c, arrived)), missing || !arrived
			}
		}
	}
	return found
}

func TestPacketsFareAsTheSpecificationSays(t *testing.T) {
	w := newWorld(t)
	for i := range 6 {
		w.addPod(fmt.Sprint("pod", i), someNamespaces[i/2%2], i%2, 2+i)
	}
	boxes := slices.Concat(w.pods, w.nodes, []*box{w.outside})
	d, wire := dice{Rand: rand.New(rand.NewPCG(1, 2))}, newWire(t, boxes)
	var all []connection
	for _, from := range boxes {
		d.hosts = append(d.hosts, from.specHost)
		for _, to := range boxes {
			// A node reaches other nodes' pods from an address of the pod range, unless it is told otherwise, as here.
			if from == to || from.namespace+to.namespace == "" || from.enforcer != nil && from.name != to.node {
				continue
			}
			for i := range 2 * len(someProtocols) * len(somePorts) {
				all = append(all, connection{from.specHost, to.specHost, i % 2, someProtocols[i/2%3], somePorts[i/6]})
			}
		}
	}
	for _, name := range someNamespaces {
		w.setNamespace(name, nil)
	}
	verdicts := map[bool]int{}
	for round := range *rounds {
		// Changes of one kind at a time show rules that are not made again when they should be.
		switch round % 4 {
		case 0, 1:
			for range 3 {
				namespace := pick(d, someNamespaces...)
				w.setPolicy(fmt.Sprint(namespace, d.IntN(2)), pick(d, d.policy(namespace), d.policy(namespace), d.policy(namespace), specPolicy{namespace: namespace}))
			}
		case 2:
			for _, p := range w.pods {
				p.labels, p.ports = d.labels(3), d.containerPorts()
				w.tell(p, true)
			}
		case 3:
			w.setNamespace(pick(d, someNamespaces...), d.labels(3))
		}
		if round%7 == 6 {
			w.restart(w.nodes[0])
			w.list(w.nodes[0])
		}
		w.settle()
		if found := wire.wrong(all, w.allows); len(found) > 0 {
			t.Fatalf("in round %d, %d went wrong, as\n%s\nunder %s", round, len(found), strings.Join(found[:min(len(found), 10)], "\n"), must.Get(json.Marshal(w.policies)))
		}
		for _, c := range all {
			verdicts[w.allows(c)]++
		}
	}
	if t.Log(verdicts); min(verdicts[true], verdicts[false]) < len(all)**rounds/10 {
		t.Errorf("the policies are too one-sided to prove much: %v", verdicts)
	}
}

// echo answers on TCP and UDP.
func (w *world) echo(b *box, port int) {
	must.Do(b.in(func() error {
		tcp, udp := must.Get(net.Listen("tcp", fmt.Sprint(":", port))), must.Get(net.ListenPacket("udp", fmt.Sprint(":", port)))
		w.t.Cleanup(func() { _ = errors.Join(tcp.Close(), udp.Close()) })
		go func() {
			for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
				go func() { _, _ = io.Copy(conn, conn); conn.Close() }()
			}
		}()
		go func() {
			p := make([]byte, 1<<16)
			for n, from, err := udp.ReadFrom(p); err == nil; n, from, err = udp.ReadFrom(p) {
				_, _ = udp.WriteTo(p[:n], from)
			}
		}()
		return nil
	}))
}

func (w *world) dial(from *box, d net.Dialer, network string, to netip.Addr, port uint16) (conn net.Conn, err error) {
	err = from.in(func() error {
		conn, err = d.Dial(network, netip.AddrPortFrom(to, port).String())
		return err
	})
	if err == nil {
		w.t.Cleanup(func() { conn.Close() })
	}
	return conn, err
}

func limit(passes bool) time.Duration {
	return map[bool]time.Duration{true: patience, false: silence}[passes]
}

// answers sends more than one packet holds.
func answers(conn net.Conn, expected bool) (err error) {
	for deadline, p := time.Now().Add(limit(expected)), make([]byte, 3000); time.Now().Before(deadline); {
		// UDP's first is lost to finding the path's MTU.
		must.Do(conn.SetDeadline(time.Now().Add(silence)))
		if _, err = conn.Write(p); err == nil {
			if _, err = io.ReadFull(conn, p); err == nil {
				break
			}
		}
	}
	return err
}

func (w *world) want(passes bool, what string, from *box, network string, to netip.Addr, port uint16) net.Conn {
	w.t.Helper()
	conn, err := w.dial(from, net.Dialer{Timeout: limit(passes)}, network, to, port)
	if err == nil {
		err = answers(conn, passes)
	}
	w.judge(passes, fmt.Sprintf("%s, from %s to %s", what, from.name, to), err)
	return conn
}

func (w *world) judge(passes bool, what string, err error) {
	w.t.Helper()
	// Anything but silence would be a fault of the test's own.
	timeout, _ := errors.AsType[net.Error](err)
	if passes && err != nil || !passes && (timeout == nil || !timeout.Timeout()) {
		w.t.Fatalf("%s: %v, and passing should be %t", what, err, passes)
	}
}

func denyAll(namespace string) specPolicy {
	return specPolicy{namespace: namespace, Types: []string{"Ingress", "Egress"}}
}

func app(name string) *specSelector {
	return &specSelector{MatchLabels: map[string]string{"app": name}}
}

// serverAndClients lets pods called client reach port 80 of one called server, and nothing else in x.
func serverAndClients(w *world) (server, near, far *box) {
	w.setNamespace("x", nil)
	server, near, far = w.addPod("server", "x", 0, 2), w.addPod("near", "x", 0, 3), w.addPod("far", "x", 1, 2)
	for _, p := range []*box{near, far} {
		p.labels["app"] = "client"
		w.tell(p, true)
	}
	w.echo(server, 80)
	w.echo(server, 81)
	ports := []specPort{{"TCP", 80, 0}, {"UDP", 80, 0}}
	w.setPolicy("deny", denyAll("x"))
	w.setPolicy("in", specPolicy{namespace: "x", Pods: *app("server"), Types: []string{"Ingress"}, Ingress: []specRule{{Ports: ports, From: []specPeer{{Pods: app("client")}}}}})
	w.setPolicy("out", specPolicy{namespace: "x", Pods: *app("client"), Types: []string{"Egress"}, Egress: []specRule{{To: []specPeer{{Pods: app("server")}}}}})
	return server, near, far
}

func TestServicesRepliesAndProbes(t *testing.T) {
	w := newWorld(t)
	server, near, far := serverAndClients(w)
	service := [2]netip.Addr{netip.MustParseAddr("10.96.0.9"), netip.MustParseAddr("fd96::9")}
	for _, n := range w.nodes {
		w.echo(n, 90)
		for i, a := range server.addresses {
			// What kube-proxy does for a Service.
			must.Do(n.in(func() error {
				return host.Nft(t.Context(), fmt.Sprintf(`table %[1]s proxy {
					chain in { type nat hook prerouting priority dstnat; %[1]s daddr %[2]s dnat to %[3]s; }
					chain out { type nat hook postrouting priority srcnat; %[1]s saddr %[3]s %[1]s daddr %[3]s masquerade; }
				}`, family(a), service[i], a))
			}))
		}
	}
	earlier := w.want(true, "before any rule", far, "tcp", server.addresses[0], 81)
	w.settle()
	w.judge(true, "a connection from before the rules", answers(earlier, true))
	for i := range 2 {
		for _, client := range []*box{near, far} {
			w.want(true, "TCP to a Service", client, "tcp", service[i], 80)
			w.want(true, "UDP in fragments", client, "udp", server.addresses[i], 80)
			w.want(false, "a Service's other port", client, "tcp", service[i], 81)
		}
		w.want(true, "a hairpin", server, "tcp", service[i], 81)
		w.want(true, "a probe", w.nodes[0], "tcp", server.addresses[i], 81)
		w.want(false, "another node", w.nodes[1], "tcp", server.addresses[i], 81)
		w.want(false, "its own node", near, "tcp", inShare(0, 1)[i], 90)
	}

	for name, p := range w.policies {
		w.setPolicy(name, specPolicy{namespace: p.namespace})
	}
	w.settle()
	w.want(true, "without policies", far, "tcp", service[0], 81)
	must.Do(w.nodes[0].in(func() error {
		if tables := must.Get(host.Command{Args: []string{"nft", "list", "tables"}}.Output(t.Context())); strings.Contains(string(tables), table) {
			t.Errorf("without policies there are still\n%s", tables)
		}
		return nil
	}))
}

func TestANewPodIsClosedUntilItHasItsOwnRules(t *testing.T) {
	w := newWorld(t)
	server, _, far := serverAndClients(w)
	n := w.nodes[0]
	w.echo(w.outside, 90)
	w.setPolicy("outside", specPolicy{namespace: "x", Pods: *app("server"), Types: []string{"Egress"}, Egress: []specRule{{}}})
	w.settle()
	w.want(true, "the first pod", server, "tcp", w.outside.addresses[0], 90)
	flow := w.want(true, "the first pod", far, "udp", server.addresses[0], 80)

	// Its address goes to another, and nobody hears of that.
	must.Do(n.in(func() error { return netlink.LinkDel(link(server.veth)) }))
	heir := w.start("heir", "x", 0, 2)
	w.echo(heir, 80)
	closed := func(when string) {
		t.Helper()
		w.want(false, when, far, "tcp", heir.addresses[0], 80)
		w.want(false, when, heir, "tcp", w.outside.addresses[0], 90)
		w.judge(false, when+", on the first pod's flow", answers(flow, false))
	}
	closed("while kiln-boot is down")
	w.restart(n)
	w.settle()
	closed("while kiln-boot has read nothing")
	w.list(n)
	w.settle()
	closed("while the API has only the first pod")
	w.tell(server, false)
	w.tell(heir, true)
	w.settle()
	w.want(true, "a probe", n, "tcp", heir.addresses[0], 80)
	closed("under its own rules")

	// After a reboot, there are no rules and no pods.
	must.Do(w.nodes[1].in(func() error {
		return errors.Join(netlink.LinkDel(link(far.veth)), host.Nft(t.Context(), ruleset{{}: unread}.script(nil)))
	}))
	w.restart(w.nodes[1])
	w.settle()
	early := w.start("early", "y", 1, 2)
	w.want(false, "before the policies are read", early, "tcp", w.outside.addresses[0], 90)
	w.list(w.nodes[1])
	w.settle()
	w.want(true, "in a namespace without policies", early, "tcp", w.outside.addresses[0], 90)
}

func TestAPodHasOnlyItsOwnAddresses(t *testing.T) {
	w := newWorld(t)
	server, near, far := serverAndClients(w)
	other, neighbour := w.addPod("other", "y", 0, 4), w.addPod("neighbour", "y", 0, 5)
	w.echo(neighbour, 80)
	onLink := func(b *box) (a netip.Addr) {
		a = netip.MustParseAddr("fe80::" + b.veth[8:])
		must.Do(b.in(func() error { return netlink.AddrAdd(link("eth0"), &netlink.Addr{IPNet: subnet(a)}) }))
		return a.WithZone("2")
	}
	onLink(other)
	serverOnLink, neighbourOnLink := onLink(server), onLink(neighbour)
	must.Do(other.in(func() error {
		return netlink.AddrAdd(link("eth0"), &netlink.Addr{IPNet: netlink.NewIPNet(far.addresses[0].AsSlice())})
	}))
	wire := newWire(t, []*box{server, {specHost: &specHost{name: "as far", addresses: [2]netip.Addr{far.addresses[0], other.addresses[1]}}, ns: other.ns}})
	borrowed := []connection{{&specHost{name: "as far", addresses: far.addresses}, server.specHost, 0, "UDP", 80}}
	for _, enforced := range []bool{false, true} {
		if enforced {
			w.settle()
		}
		w.want(true, "an allowed pod", near, "tcp", server.addresses[0], 80)
		w.want(!enforced, "by a link-local address", other, "tcp", serverOnLink, 80)
		w.want(true, "between pods that no policy selects", other, "tcp", neighbourOnLink, 80)
		if found := wire.wrong(borrowed, func(connection) bool { return !enforced }); len(found) > 0 {
			t.Error(found)
		}
	}
}

func TestOtherBridgesAreLeftAlone(t *testing.T) {
	w := newWorld(t)
	serverAndClients(w)
	w.settle()
	n, gateway := w.nodes[0], [2]netip.Addr{netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("2001:db8:1::1")}
	guest := w.newBox(specHost{name: "guest", addresses: [2]netip.Addr{gateway[0].Next(), gateway[1].Next()}})
	must.Do(n.in(func() error { return addBridge("other0", gateway) }))
	w.plug(guest, n, "other0", gateway)
	w.echo(n, 90)
	w.settle()
	w.want(true, "on another bridge", guest, "tcp", gateway[0], 90)
}

func TestTheMachineTellsOfResultsLinksAndSettings(t *testing.T) {
	w := newWorld(t)
	n, machine := w.newBox(specHost{}), Linux{Results: filepath.Join(t.TempDir(), "results")}
	ctx, stop := context.WithCancel(t.Context())
	changes, ended := make(chan struct{}, 100), make(chan error)
	go func() { ended <- n.in(func() error { return machine.follow(ctx, func() { changes <- struct{}{} }) }) }()
	for _, change := range []func() error{
		func() error { return nil },
		func() error { return os.WriteFile(filepath.Join(machine.Results, "new"), nil, 0o600) },
		func() error { return addBridge("other0", underlay(1)) },
	} {
		must.Do(n.in(change))
		select {
		case <-changes:
		case <-time.After(patience):
			t.Fatal("a change went unseen")
		}
	}
	stop()
	<-ended

	err := n.in(func() error {
		return errors.Join(sysctl("bridge/bridge-nf-call-iptables", "0"), machine.filtersBridges(false))
	})
	if err == nil || !strings.Contains(err.Error(), "net.bridge.bridge-nf-call-iptables = 1") {
		t.Errorf("without br_netfilter: %v", err)
	}
}
