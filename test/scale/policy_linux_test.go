//go:build bench

package scale

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/netpol"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

const (
	// enforcerVariable names the folder of an enforcer, which has a process of its own so that its memory can be told.
	enforcerVariable = "KILN_SCALE_ENFORCER"
	// Each namespace has a policy for each app. The first pods are on the node that is measured.
	namespaces, apps, allPods, ownPods = 50, 20, 5000, 110
	// The first pod sends to the last, whose address the test has.
	sender, receiver = 0, allPods - 1
	changes          = 10
)

func namespaceOf(pod int) string { return fmt.Sprint("team-", pod%namespaces) }
func podPath(i int) string {
	return fmt.Sprintf("/api/v1/namespaces/%s/pods/pod-%d", namespaceOf(i), i)
}

func policyPath(i int) string {
	return fmt.Sprintf("/apis/networking.k8s.io/v1/namespaces/%s/networkpolicies/app-%d", namespaceOf(i), i/namespaces)
}

func podAddress(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 9, byte(i / ownPods), byte(2 + i%ownPods)})
}

func (c cluster) post(path, format string, args ...any) error {
	_, err := kube.Create(c.t.Context(), c.admin, filepath.Dir(path), json.RawMessage(fmt.Sprintf(format, args...)))
	return err
}

func (c cluster) patch(path, format string, args ...any) error {
	return kube.Patch(c.t.Context(), c.admin, path, json.RawMessage(fmt.Sprintf(format, args...)))
}

func (c cluster) each(count int, do func(i int) error) {
	var g errgroup.Group
	g.SetLimit(8)
	for i := range count {
		g.Go(func() error { return do(i) })
	}
	harness.Must(c.t, g.Wait())
}

// egress names peers in all namespaces, half of the cluster's pods among them.
func egress(app, port int) string {
	return fmt.Sprintf(`"egress": [{"to": [{"namespaceSelector": {}, "podSelector": {"matchLabels": {"tier": "1"}}}], "ports": [{"protocol": "UDP", "port": %d}]},
		{"to": [{"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "%d"}}}], "ports": [{"port": "web"}]}]`, port, app)
}

func (c cluster) populate() {
	c.each(namespaces, func(i int) error {
		return errors.Join(c.post("/api/v1/namespaces/", `{"metadata": {"name": %q, "labels": {"unit": "%d"}}}`, namespaceOf(i), i%10),
			c.post("/api/v1/namespaces/"+namespaceOf(i)+"/serviceaccounts/", `{"metadata": {"name": "default"}}`))
	})
	c.each(allPods, func(i int) error {
		return errors.Join(c.post(podPath(i), `{"metadata": {"name": "pod-%d", "labels": {"app": "%d", "tier": "%d", "pod-template-hash": "5d59d67564"}}, "spec": {"nodeName": "node-%d",
			"containers": [{"name": "main", "image": "registry.example/app:1", "args": [%q], "ports": [{"name": "web", "containerPort": 8080}]}]}}`,
			i, i/namespaces%apps, i%2, i/ownPods, strings.Repeat("--flag ", 200)),
			c.patch(podPath(i)+"/status", `{"status": {"phase": "Running", "podIP": %[1]q, "podIPs": [{"ip": %[1]q}]}}`, podAddress(i)))
	})
	c.each(namespaces*apps, func(i int) error {
		app := i / namespaces
		return c.post(policyPath(i), `{"metadata": {"name": "app-%d"}, "spec": {"podSelector": {"matchLabels": {"app": "%[1]d"}}, %s, "ingress": [{"ports": [{"port": "web"}], "from": [
			{"podSelector": {"matchLabels": {"app": "%d"}}}, {"namespaceSelector": {"matchLabels": {"unit": "%d"}}}, {"ipBlock": {"cidr": "198.18.0.0/16", "except": ["198.18.%d.0/24"]}}]}]}}`,
			app, egress(app, 9000), (app+1)%apps, i%10, i%256)
	})
}

func runEnforcer(t *testing.T, dir string) {
	api := must.Get(kube.FromKubeconfig(must.Get(os.ReadFile(filepath.Join(dir, "kubeconfig")))))
	e := &netpol.Enforcer{
		Status: &control.Status{}, Node: "node-0", Ranges: []netip.Prefix{netip.MustParsePrefix("10.9.0.0/16")},
		Marker: filepath.Join(dir, "marker"), Machine: netpol.Linux{Results: filepath.Join(dir, "results")}, Listed: &control.Value[bool]{},
	}
	control.List{control.Step(e.Hold), e}.Run(t.Context())
	e.Watch(t.Context(), api)
}

func (c cluster) startEnforcer(dir string) (pid int) {
	pair := must.Get(c.ca.Issue(join.Reader("node-0", time.Hour), time.Now()))
	access := kube.Access{Cluster: "scale", User: "reader", Server: "https://127.0.0.1:6443", CA: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.ca.Certificate.Raw})), Certificate: pair.Certificate, Key: pair.Key}
	must.Do(os.WriteFile(filepath.Join(dir, "kubeconfig"), must.Get(access.Kubeconfig()), 0o600))
	cmd := exec.CommandContext(c.t.Context(), os.Args[0], "-test.timeout=0", "-test.run=^"+c.t.Name()+"$")
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = append(cmd.Environ(), enforcerVariable+"="+dir, "TMPDIR="+dir), os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	harness.Must(c.t, cmd.Start())
	c.t.Cleanup(func() { _ = cmd.Wait() })
	return cmd.Process.Pid
}

// plug makes the node's bridge, and gives the sender a network on it. It returns what writes or removes a pod's result.
func (c cluster) plug(dir string) (inside netns.NsHandle, setResult func(i int, exists bool) error) {
	must.Do(harness.Inside(must.Get(netns.Get()), func() (err error) {
		inside, err = netns.New()
		return err
	}))
	bridge, gateway := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "cni0"}}, podAddress(0).Prev()
	must.Do(errors.Join(os.Mkdir(filepath.Join(dir, "results"), 0o700), netlink.LinkAdd(bridge), netlink.LinkSetUp(bridge),
		netlink.AddrAdd(bridge, must.Get(netlink.ParseAddr(gateway.String()+"/24"))), netlink.AddrAdd(bridge, must.Get(netlink.ParseAddr(podAddress(receiver).String()+"/32")))))
	var results [ownPods][]byte
	setResult = func(i int, exists bool) error {
		path := filepath.Join(dir, "results", fmt.Sprint(i))
		if !exists {
			return os.Remove(path)
		}
		return os.WriteFile(path, results[i], 0o600)
	}
	for i := range ownPods {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.PeerName, veth.PeerNamespace, veth.MasterIndex = fmt.Sprint("veth", i), fmt.Sprint("eth", i), netlink.NsFd(inside), bridge.Index
		stored := must.Get(kube.Get[struct{ Metadata kube.ObjectMeta }](c.t.Context(), c.admin, podPath(i))).Metadata
		results[i] = fmt.Appendf(nil, `{"cniArgs": [["K8S_POD_NAMESPACE", %q], ["K8S_POD_NAME", %q], ["K8S_POD_UID", %q]], "result": {"interfaces": [{"name": %q}], "ips": [{"address": "%s/24"}]}}`,
			stored.Namespace, stored.Name, stored.UID, veth.Name, podAddress(i))
		must.Do(errors.Join(netlink.LinkAdd(veth), netlink.LinkSetUp(veth), setResult(i, true)))
	}
	must.Do(harness.Inside(inside, func() error {
		eth := must.Get(netlink.LinkByName("eth0"))
		return errors.Join(netlink.LinkSetUp(eth), netlink.AddrAdd(eth, must.Get(netlink.ParseAddr(podAddress(sender).String()+"/24"))), netlink.RouteAdd(&netlink.Route{Gw: gateway.AsSlice()}))
	}))
	return inside, setResult
}

// TestPolicies times changes from the call to the API until packets show them. Like the other benchmarks, it reports a miss and does not fail for one.
func TestPolicies(t *testing.T) {
	if dir := os.Getenv(enforcerVariable); dir != "" {
		runEnforcer(t, dir)
		return
	}
	programs, inside := inOwnNetwork(t)
	if !inside {
		return
	}
	// Pdeathsig goes by the thread.
	runtime.LockOSThread()
	c, dir := startCluster(t, programs), t.TempDir()
	harness.Must(t, join.AllowPolicies(t.Context(), c.admin))
	c.populate()
	pod, setResult := c.plug(dir)

	// The receiver never answers, so that each packet is judged anew.
	to := netip.AddrPortFrom(podAddress(receiver), 9000)
	in := must.Get(net.ListenUDP("udp4", net.UDPAddrFromAddrPort(to)))
	var out *net.UDPConn
	must.Do(harness.Inside(pod, func() (err error) {
		out, err = net.ListenUDP("udp4", nil)
		return err
	}))
	await := func(passing bool, change func() error) time.Duration {
		began := time.Now()
		harness.Must(t, change())
		for packet := make([]byte, 1); time.Since(began) < time.Minute; time.Sleep(5 * time.Millisecond) {
			must.Get(out.WriteToUDPAddrPort(packet, to))
			must.Do(in.SetReadDeadline(time.Now().Add(20 * time.Millisecond)))
			if _, err := in.Read(packet); (err == nil) == passing {
				return time.Since(began).Round(time.Millisecond)
			}
		}
		t.Fatalf("passing has not become %t", passing)
		return 0
	}
	setPolicy := func(allows bool) error {
		return c.patch(policyPath(sender), `{"spec": {%s}}`, egress(0, map[bool]int{true: 9000, false: 9001}[allows]))
	}
	var pid int
	harness.Must(t, setPolicy(false))
	t.Log("reading everything, at a start:", await(false, func() error { pid = c.startEnforcer(dir); return nil }))
	await(true, func() error { return setPolicy(true) })

	for _, change := range []struct {
		what string
		set  func(allows bool) error
	}{
		{"a policy", setPolicy},
		{"a peer's label", func(allows bool) error {
			return c.patch(podPath(receiver), `{"metadata": {"labels": {"tier": %q}}}`, map[bool]string{true: "1", false: "0"}[allows])
		}},
		{"a pod on the node", func(exists bool) error { return setResult(sender, exists) }},
	} {
		var times []time.Duration
		for i := range changes {
			// Far enough apart that the repair, once a minute, falls among them.
			time.Sleep(2500 * time.Millisecond)
			times = append(times, await(i%2 == 1, func() error { return change.set(i%2 == 1) }))
		}
		slices.Sort(times)
		t.Logf("a change of %s: median %s, longest %s; the target is 1s", change.what, times[changes/2], times[changes-1])
	}
	status := must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))
	t.Logf("peak memory: %s; the target is %d kB", regexp.MustCompile(`VmHWM:\s*(.*)`).FindSubmatch(status)[1], 80<<10)
	t.Logf("load: %s", must.Get(os.ReadFile("/proc/loadavg")))
}
