package netpol

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/podnet"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

var podRanges = []netip.Prefix{netip.MustParsePrefix("10.9.0.0/16"), netip.MustParsePrefix("fd09::/48")}

// box is a network namespace.
type box struct {
	*specHost
	ns netns.NsHandle
	// veth is a pod's port, and enforcer a node's.
	veth     string
	enforcer *Enforcer
}

// in calls f on a thread that ends with it. The sockets and programs that f starts stay in the namespace.
func (b *box) in(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := netns.Set(b.ns)
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return <-done
}

// world is two nodes with the real pod network between them, and a machine outside that is also their switch.
type world struct {
	t       *testing.T
	outside *box
	nodes   []*box
	pods    []*box
	veths   int
	specCluster
}

func (w *world) newBox(h specHost) *box {
	b := &box{specHost: &h}
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		var err error
		if b.ns, err = netns.New(); err == nil {
			err = errors.Join(sysctl("ipv6/conf/default/accept_dad", "0"), sysctl("ipv6/conf/all/accept_dad", "0"), netlink.LinkSetUp(link("lo")))
		}
		done <- err
	}()
	must.Do(<-done)
	w.t.Cleanup(func() { b.ns.Close() })
	return b
}

func sysctl(name, value string) error {
	return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0o644)
}

func link(name string) netlink.Link { return must.Get(netlink.LinkByName(name)) }

func subnet(a netip.Addr) *net.IPNet {
	bits := map[bool]int{true: 24, false: 64}[a.Is4()]
	return &net.IPNet{IP: a.AsSlice(), Mask: net.CIDRMask(bits, a.BitLen())}
}

func configure(name string, addresses [2]netip.Addr, gateways ...netip.Addr) error {
	err := netlink.LinkSetUp(link(name))
	for _, a := range addresses {
		err = errors.Join(err, netlink.AddrAdd(link(name), &netlink.Addr{IPNet: subnet(a), Flags: unix.IFA_F_NODAD}))
	}
	for _, gateway := range gateways {
		err = errors.Join(err, netlink.RouteAdd(&netlink.Route{Gw: gateway.AsSlice()}))
	}
	return err
}

func addBridge(name string, addresses [2]netip.Addr) error {
	// Without an address of its own, it would take one of a port that comes or goes.
	mac := append(net.HardwareAddr{2, 0}, addresses[0].AsSlice()...)
	return errors.Join(netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: name, HardwareAddr: mac}}), configure(name, addresses))
}

// plug makes b's eth0 a port of one of parent's bridges.
func (w *world) plug(b, parent *box, bridge string, gateways [2]netip.Addr) {
	w.veths++
	b.veth = fmt.Sprintf("veth%08x", w.veths)
	must.Do(parent.in(func() error {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.PeerName, veth.PeerNamespace, veth.MasterIndex = b.veth, "eth0", netlink.NsFd(b.ns), link(bridge).Attrs().Index
		veth.MTU = link(bridge).Attrs().MTU
		return errors.Join(netlink.LinkAdd(veth), netlink.LinkSetHairpin(veth, parent != w.outside), netlink.LinkSetUp(veth))
	}))
	must.Do(b.in(func() error {
		// As the CNI plugin does, it tells those who knew another at its address.
		return errors.Join(sysctl("ipv4/conf/eth0/arp_notify", "1"), configure("eth0", b.addresses, gateways[:]...))
	}))
}

func underlay(host int) [2]netip.Addr {
	return [2]netip.Addr{netip.MustParseAddr(fmt.Sprint("192.0.2.", host)), netip.MustParseAddr(fmt.Sprint("2001:db8::", host))}
}

func inShare(node, host int) [2]netip.Addr {
	return [2]netip.Addr{netip.MustParseAddr(fmt.Sprintf("10.9.%d.%d", node, host)), netip.MustParseAddr(fmt.Sprintf("fd09:0:0:%d::%d", node, host))}
}

func share(node int) podnet.Member {
	first := inShare(node, 0)
	return podnet.Member{Address: underlay(node + 1)[0], Subnet: netip.PrefixFrom(first[0], 24), Subnet6: netip.PrefixFrom(first[1], 64)}
}

func newWorld(t *testing.T) *world {
	need.Root(t)
	t.Setenv("PATH", filepath.Dir(need.Tool(t, "nft"))+":"+os.Getenv("PATH"))
	if _, err := os.Stat("/proc/sys/net/bridge"); err != nil {
		need.Missing(t, "the module br_netfilter is not loaded")
	}
	w := &world{t: t, specCluster: specCluster{map[string]map[string]string{}, map[string]specPolicy{}}}
	w.outside = w.newBox(specHost{name: "outside", addresses: underlay(99)})
	must.Do(w.outside.in(func() error { return addBridge("switch", w.outside.addresses) }))
	settings := manifests.Network{Pods: podRanges[0]}
	settings.IPv6.Pods.Prefix = podRanges[1]
	for i := range 2 {
		n := w.newBox(specHost{name: fmt.Sprint("node", i), addresses: underlay(i + 1)})
		w.plug(n, w.outside, "switch", w.outside.addresses)
		network := &podnet.Network{Config: filepath.Join(t.TempDir(), "conflist")}
		network.SetPeers(map[string]podnet.Member{"other": share(1 - i)})
		must.Do(n.in(func() error {
			return errors.Join(sysctl("ipv4/ip_forward", "1"), sysctl("ipv6/conf/all/forwarding", "1"),
				sysctl("bridge/bridge-nf-call-iptables", "1"), sysctl("bridge/bridge-nf-call-ip6tables", "1"),
				addBridge(bridge, inShare(i, 1)), network.Apply(t.Context(), settings, share(i)))
		}))
		must.Do(w.outside.in(func() (err error) {
			for family, a := range inShare(i, 0) {
				err = errors.Join(err, netlink.RouteAdd(&netlink.Route{Dst: subnet(a), Gw: n.addresses[family].AsSlice()}))
			}
			return err
		}))
		n.enforcer = &Enforcer{Marker: filepath.Join(t.TempDir(), "marker"), Machine: Linux{Results: t.TempDir()}}
		w.nodes = append(w.nodes, n)
		w.restart(n)
		w.list(n)
	}
	return w
}

// restart gives a node a kiln-boot that has read nothing yet.
func (w *world) restart(n *box) {
	n.enforcer = &Enforcer{
		Status: &control.Status{}, Node: n.name, Ranges: podRanges, Marker: n.enforcer.Marker, Machine: n.enforcer.Machine, Listed: &control.Value[bool]{},
	}
}

// list has a node read the whole cluster.
func (w *world) list(n *box) {
	v := &n.enforcer.view
	for _, reset := range []func(){v.allPolicies().reset, v.ownPods(n.name).reset, v.otherPods(n.name).reset, v.allNamespaces().reset} {
		reset()
	}
	for name, labels := range w.namespaces {
		w.setNamespace(name, labels)
	}
	for name, p := range w.policies {
		w.setPolicy(name, p)
	}
	for _, p := range w.pods {
		w.tell(p, true)
	}
}

func decode[T any](format string, parts ...any) (object T) {
	var encoded []any
	for _, part := range parts {
		encoded = append(encoded, must.Get(json.Marshal(part)))
	}
	must.Do(json.Unmarshal(fmt.Appendf(nil, format, encoded...), &object))
	return object
}

func (w *world) setNamespace(name string, l map[string]string) {
	w.namespaces[name] = l
	for _, n := range w.nodes {
		n.enforcer.view.allNamespaces().set(decode[namespace](`{"metadata": {"name": %s, "labels": %s}}`, name, l), true)
	}
}

// setPolicy deletes one that has no types.
func (w *world) setPolicy(name string, p specPolicy) {
	if w.policies[name] = p; p.Types == nil {
		delete(w.policies, name)
	}
	for _, n := range w.nodes {
		n.enforcer.view.allPolicies().set(decode[policy](`{"metadata": {"name": %s, "namespace": %s}, "spec": %s}`, name, p.namespace, p), p.Types != nil)
	}
}

// tell is the API's news of a pod.
func (w *world) tell(p *box, exists bool) {
	a := decode[apiPod](`{"metadata": {"name": %[1]s, "uid": %[1]s, "namespace": %s, "labels": %s}, "spec": {"nodeName": %s, "containers": [{"ports": %s}]},
		"status": {"podIPs": [{"ip": %s}, {"ip": %s}]}}`, p.name, p.namespace, p.labels, p.node, p.ports, p.addresses[0], p.addresses[1])
	for _, n := range w.nodes {
		if n.enforcer.view.otherPods(n.name).set(a, exists); n.name == p.node {
			n.enforcer.view.ownPods(n.name).set(a, exists)
		}
	}
}

// start does what the container runtime does for a pod, and tells nobody.
func (w *world) start(name, namespace string, node, host int) *box {
	n := w.nodes[node]
	p := w.newBox(specHost{name: name, namespace: namespace, node: n.name, labels: map[string]string{"app": name}, addresses: inShare(node, host)})
	w.plug(p, n, bridge, inShare(node, 1))
	must.Do(os.WriteFile(filepath.Join(n.enforcer.Machine.(Linux).Results, name), result(namespace, name, p.veth, p.addresses[:]...), 0o600))
	return p
}

func (w *world) addPod(name, namespace string, node, host int) *box {
	p := w.start(name, namespace, node, host)
	w.pods = append(w.pods, p)
	w.tell(p, true)
	return p
}

// settle has each node act on what it knows.
func (w *world) settle() {
	w.t.Helper()
	for _, n := range w.nodes {
		if err := n.in(func() error { return n.enforcer.pass(w.t.Context()) }); err != nil {
			w.t.Fatal(err)
		}
	}
}
