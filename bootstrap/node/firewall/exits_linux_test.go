package firewall

import (
	"errors"
	"maps"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

// redirectedPod is routed as Cilium's pods are with BPF host routing. As there, a program on the way out has the last word.
func (s *site) redirectedPod() box {
	pod := newBox(s.machine.t)
	s.machine.do(func() error {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.PeerName, veth.PeerNamespace = "lxc1", "eth0", netlink.NsFd(pod.ns)
		must.Do(netlink.LinkAdd(veth))
		index := func(name string) int { return must.Get(netlink.LinkByName(name)).Attrs().Index }
		attach := func(name string, at ebpf.AttachType, code ...asm.Instruction) error {
			p := must.Get(ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: append(code, asm.Mov.Imm(asm.R0, 0).WithSymbol("pass"), asm.Return())}))
			defer p.Close()
			return link.RawAttachProgram(link.RawAttachProgramOptions{Target: index(name), Program: p, Attach: at})
		}
		return errors.Join(attach("eth0", ebpf.AttachTCXEgress), attach("lxc1", ebpf.AttachTCXIngress,
			asm.Mov.Reg(asm.R6, asm.R1),
			asm.LoadAbs(12, asm.Half), asm.JEq.Imm(asm.R0, unix.ETH_P_ARP, "pass"),
			asm.LoadAbs(20, asm.Byte), asm.JEq.Imm(asm.R0, unix.IPPROTO_ICMPV6, "pass"),
			asm.Mov.Imm(asm.R1, int32(index("eth0"))), asm.Mov.Imm(asm.R2, 0), asm.Mov.Imm(asm.R3, 0), asm.Mov.Imm(asm.R4, 0),
			asm.FnRedirectNeigh.Call(), asm.Return(),
		))
	})
	s.machine.configure("lxc1", "10.233.65.1/24", "2001:db8:1::1/64")
	pod.configure("eth0", "10.233.65.2/24", "2001:db8:1::2/64", "10.233.65.1", "2001:db8:1::1")
	s.stranger.configure("switch", "192.0.2.1", "2001:db8::1")
	s.peer.configure("eth0", "192.0.2.1")
	return pod
}

func TestRedirectedPodsAreKeptFromTheService(t *testing.T) {
	c := newCloud(t)
	pod := c.redirectedPod()
	// nftables alone does not see them.
	c.allow("[]")
	pod.want(service, service6)

	allow := func(namespaces string) {
		c.desired.Set(stateFor("cluster: {network: {plugin: none}, metadataService: {allow: "+namespaces+"}}", manifests.Worker))
		c.machine.do(func() error { return errors.Join(c.guard.pass(t.Context()), c.guard.pass(t.Context())) })
	}
	allow("[]")
	pod.want("!"+service, "!"+service6, dns, dns+"/udp", "192.0.2.99:80")
	c.machine.want(service, service6)
	c.result("cloud", t.TempDir(), "lxc1", "10.233.65.2/24")
	c.result("cloud", t.TempDir(), "veth1", "10.233.64.2/24")
	allow("[cloud]")
	pod.want(service, "!"+service6)
	c.pod.want(service) // It is routed and masqueraded.
	allow("[]")
	pod.want("!" + service)
	allow(`["*"]`)
	pod.want(service, service6)
}

func TestACardForPodsHasTheGateToo(t *testing.T) {
	c := newCloud(t)
	c.desired.Set(stateFor("cluster: {network: {plugin: none}}", manifests.Worker))
	gates := map[string]int{}
	c.machine.do(func() error {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.PeerName = "eni", "unrouted"
		must.Do(netlink.LinkAdd(veth))
		must.Do(netlink.LinkSetUp(veth))
		must.Do(netlink.RouteAdd(&netlink.Route{LinkIndex: veth.Index, Table: 11, Dst: must.Get(netlink.ParseIPNet("0.0.0.0/0"))}))
		must.Do(c.guard.pass(t.Context()))
		for _, l := range must.Get(netlink.LinkList()) {
			if n := len(must.Get(link.QueryPrograms(link.QueryOptions{Target: l.Attrs().Index, Attach: ebpf.AttachTCXEgress})).Programs); n > 0 {
				gates[l.Attrs().Name] = n
			}
		}
		return nil
	})
	if want := map[string]int{"eth0": 1, "eni": 1}; !maps.Equal(gates, want) {
		t.Errorf("the gates are %v, want %v", gates, want)
	}
}

func TestRedirectedPodsAreKeptFromEtcdAndNFS(t *testing.T) {
	s := newSite(t)
	pod := s.redirectedPod()
	s.peer.listen("192.0.2.2:2049", "192.0.2.2:2379", "192.0.2.2:80")
	s.stranger.listen("192.0.2.99:2049")
	for _, c := range []struct{ allow, nfs, etcd string }{{"", "!", "!"}, {"{port: 2049}", "", "!"}, {"{port: 2049-2380}", "", ""}} {
		o := stateFor("cluster: {network: {plugin: none}, node: {firewall: {allow: ["+c.allow+"]}}}", manifests.ControlPlane)
		o.NFSServer, o.EtcdClients = underlay(2)[0], underlay(1, 2)
		s.desired.Set(o)
		s.restart()
		s.settle()
		s.machine.want("192.0.2.2:2049", "192.0.2.2:2379")
		pod.want(c.nfs+"192.0.2.2:2049", c.etcd+"192.0.2.2:2379", "192.0.2.2:80", "192.0.2.99:2049")
	}
}
