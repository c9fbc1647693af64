package firewall

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

// cloud is a site whose stranger stands in for a cloud's services.
type cloud struct {
	*site
	guard *Guard
}

const (
	service  = "169.254.169.254:80"
	service6 = "[fd00:ec2::254]:80"
	dns      = "169.254.169.254:53"
)

func newCloud(t *testing.T) cloud {
	c := cloud{site: newSite(t)}
	c.stranger.configure("lo", "169.254.169.254/32", "fd00:ec2::254/128")
	c.stranger.listen(service, service6, dns, "192.0.2.99:80")
	c.guard = NewGuard(&control.Status{}, &c.desired, &control.Value[netip.Addr]{})
	c.guard.results, c.guard.instanceData, c.guard.learnt = t.TempDir(), filepath.Join(t.TempDir(), "data"), filepath.Join(t.TempDir(), "learnt")
	return c
}

func (c cloud) allow(namespaces string) {
	c.machine.t.Helper()
	c.desired.Set(stateFor("cluster: {metadataService: {allow: "+namespaces+"}}", manifests.Worker))
	c.machine.do(func() error { return c.guard.pass(c.machine.t.Context()) })
}

func (c cloud) result(namespace, netNS, link, address string) {
	must.Do(os.WriteFile(filepath.Join(c.guard.results, link), fmt.Appendf(nil, `{"netns": %q, "cniArgs": [["K8S_POD_NAMESPACE", %q]],
		"result": {"interfaces": [{"name": "cni0"}, {"name": %q}, {"name": "eth0", "sandbox": %[1]q}], "ips": [{"address": %[4]q}]}}`, netNS, namespace, link, address), 0o600))
}

func TestOnlyAllowedPodsReachTheService(t *testing.T) {
	c := newCloud(t)
	trusted, netNS := c.machine.plug("cni0", "veth2", "10.233.64.3/24", "10.233.64.1"), t.TempDir()
	c.result("default", netNS, "veth1", "10.233.64.2/24")
	c.result("cloud", netNS, "veth2", "10.233.64.3/24")
	c.result("cloud", filepath.Join(netNS, "before the reboot"), "veth3", "10.233.64.2/24")
	c.allow("[]")
	trusted.want("!"+service, dns, dns+"/udp")
	c.machine.want(service, service6)
	if err := harness.Inside(trusted.ns, func() error {
		_, err := net.DialTimeout("tcp", service, 5*time.Second)
		return err
	}); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a pod is not refused at once: %v", err)
	}
	c.allow("[cloud]")
	trusted.want(service)
	c.pod.want("!"+service, dns)
	c.allow(`["*"]`)
	c.pod.want(service)

	// A pod that has the allowed one's address, on another port.
	c.result("cloud", netNS, "veth2", "10.233.64.2/24")
	c.allow("[cloud]")
	c.pod.want("!" + service)
}

func TestALoadBalancersCheckGetsItsAnswer(t *testing.T) {
	c := newCloud(t)
	c.allow("[]")
	c.pod.listen("10.233.64.2:80")
	c.stranger.do(func() error {
		return host.Nft(t.Context(), "table ip checker { chain out { type nat hook postrouting priority srcnat; tcp dport 30001 snat to 169.254.169.254; }; }")
	})
	c.stranger.want("192.0.2.1:30001")
}

func TestPodsThatGoAroundTheNodesStackAreKeptOut(t *testing.T) {
	c := newCloud(t)
	pod := newBox(t)
	c.machine.do(func() error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.ParentIndex, attrs.Namespace = "net1", must.Get(netlink.LinkByName("eth0")).Attrs().Index, netlink.NsFd(pod.ns)
		return netlink.LinkAdd(&netlink.Macvlan{LinkAttrs: attrs, Mode: netlink.MACVLAN_MODE_BRIDGE})
	})
	pod.configure("net1", "192.0.2.50/24", "2001:db8::50/64", "192.0.2.99", "2001:db8::99")
	pod.want(service, service6)
	c.allow("[]")
	pod.want("!"+service, "!"+service6, dns, dns+"/udp")
	c.result("cloud", t.TempDir(), "none", "192.0.2.50/24")
	c.allow("[cloud]")
	pod.want(service)
}

func TestTheServiceThatCloudInitUsedIsRemembered(t *testing.T) {
	c := newCloud(t)
	c.allow("[]")
	c.pod.want("192.0.2.99:80")
	must.Do(os.WriteFile(c.guard.instanceData, []byte(`{"v1": {"subplatform": "metadata (http://192.0.2.99/)"}}`), 0o600))
	c.allow("[]")
	must.Do(os.Remove(c.guard.instanceData))
	c.allow("[]")
	c.pod.want("!192.0.2.99:80")
}

func FuzzServiceIn(f *testing.F) {
	f.Add([]byte(`{"v1": {"subplatform": "metadata (http://[fe80::a9fe:a9fe%25eth0]:80)"}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if address := serviceIn(text); address.IsValid() && !single(address).Contains(address) {
			t.Errorf("%q cannot stand in a rule", address)
		}
	})
}
