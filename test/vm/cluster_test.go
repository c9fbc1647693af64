//go:build vm

package vm

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/test/harness"
)

const (
	controlPlane = "control-plane-1"
	worker       = "worker-1"

	// The control plane is spared work that has no bearing on the machine, and that the
	// container labs cover: elections, queueing, and the controllers that watch every kind.
	sparedWork = `
  apiServer: {args: {enable-priority-and-fairness: "false"}}
  scheduler: {args: {leader-elect: "false"}}
  controllerManager:
    args:
      leader-elect: "false"
      controllers: "bootstrapsigner,tokencleaner,csrsigning,csrapproving,clusterrole-aggregation,serviceaccount,serviceaccount-token,\
        root-ca-cert-publisher,nodeipam,nodelifecycle,daemonset,deployment,replicaset,endpointslice,persistentvolume-binder"`
	clusterManifest = plain + `
image: {layers: [crun, gvisor, iscsi, nfs]}
cluster:` + sparedWork + `
  kubeProxy: {mode: ipvs}
  nfs: {volumes: {shared: {size: 1GiB}}}
roles:
  control-plane: {count: 1, runs: [control-plane, nfs]}
  worker: {count: 1}
`
	// resolve passes through the DNS Service.
	resolve = "nslookup -type=a kubernetes.default.svc.cluster.local."
)

// Forming the cluster takes most of the time, so all that needs one shares it.
func TestCluster(t *testing.T) {
	p := harness.New(t, clusterManifest)
	p.Up("--driver", "vm", "--memory", "3072")
	c := cluster{api: p.API(), lab: p.Lab()}
	t.Cleanup(func() {
		if t.Failed() {
			c.keepJournals(t)
		}
	})

	// Until DNS answers, the subtests' retries would only take the processor from it.
	began := time.Now()
	c.openShell(t, controlPlane, "")
	c.openShell(t, worker, "crun")
	c.inPod(t, worker, "for i in $(seq 9); do "+resolve+" && exit; sleep 5; done; false")
	t.Logf("DNS answered after %.0f s", time.Since(began).Seconds())

	var wg sync.WaitGroup
	for name, test := range map[string]func(*testing.T){
		"check":             func(t *testing.T) { t.Log(p.For(t).Run("check", "--timeout", patience.String())) },
		"crun":              c.crun,
		"gvisor":            c.gvisor,
		"identities differ": c.identitiesDiffer,
		"ipvs":              c.ipvs,
		"kernel log": func(t *testing.T) {
			wantAll(t, p.For(t).Run("node", "logs", worker, "--kernel", "--lines", "0"), "kernel: Linux version")
		},
		"a policy holds through a Service":  c.policyThroughService,
		"nfs":                               func(t *testing.T) { c.nfs(t, p.For(t)) },
		"root is read-only and iscsid runs": c.rootAndUnits,
	} {
		// t.Parallel would run no more of them at once than the host has cores.
		wg.Go(func() { t.Run(name, test) })
	}
	wg.Wait()
	t.Run("all is well", func(t *testing.T) { t.Log(p.For(t).Run("status", "--wait", "--timeout", "2m")) })
	t.Run("restart without the rendezvous", func(t *testing.T) { c.restart(t, p.For(t)) })
}

func wantAll(t *testing.T, got string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(got) {
			t.Errorf("got %q, want %q", got, pattern)
		}
	}
}

func (c cluster) gvisor(t *testing.T) {
	script := "busybox dmesg; until " + resolve + "; do sleep 5; done"
	wantAll(t, c.run(t, pod{Name: "gvisor", Node: worker, Runtime: "gvisor", Script: script}), "Starting gVisor", `Address: 10\.233\.0\.1\n`)
}

func (c cluster) identitiesDiffer(t *testing.T) {
	const script = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub | cut -d' ' -f2"
	a, b := strings.Fields(c.onHost(t, controlPlane, script)), strings.Fields(c.onHost(t, worker, script))
	if len(a) != 2 || len(b) != 2 || a[0] == b[0] || a[1] == b[1] {
		t.Errorf("machine ids and host keys: %q and %q", a, b)
	}
}

func (c cluster) rootAndUnits(t *testing.T) {
	const script = "findmnt -no SOURCE /; LC_ALL=C touch /usr/new 2>&1; echo iscsid $(systemctl is-active iscsid) $(systemctl is-system-running); systemctl --failed"
	wantAll(t, c.onHost(t, worker, script), "/dev/dm-0", "Read-only file system", "iscsid active running")
	// grep has it try again when journalctl finds nothing, as it can in a journal that is being written.
	if log := c.onHost(t, worker, "journalctl --quiet --unit kiln-boot | grep ."); !strings.Contains(log, "importing container images") || strings.Contains(log, "for want of dm-verity") {
		t.Errorf("kiln-boot should have imported, and not hashed what dm-verity checks:\n%s", log)
	}
}

// crun looks at the worker's shell. crun alone writes this status file, for the sandbox and for the container.
func (c cluster) crun(t *testing.T) {
	wantAll(t, c.onHost(t, worker, "cat /run/containerd/*/k8s.io/*/status"), `"systemd-cgroup"`)
}

func (c cluster) ipvs(t *testing.T) {
	c.inPod(t, worker, resolve)
	// The kernel's table of connections has the DNS Service, 10.233.0.10:53, in hexadecimal.
	wantAll(t, c.onHost(t, worker, "cat /proc/net/ip_vs_conn"), `UDP \w+ \w+ 0AE9000A 0035 `)
}

// policyThroughService calls from the other node's pod, and so through that node's IPVS.
func (c cluster) policyThroughService(t *testing.T) {
	const address = "10.233.0.80"
	served := object{"app": "served"}
	eventually(t, "a label", func() error {
		return kube.Patch(t.Context(), c.api, pods+"/"+controlPlane, object{"metadata": object{"labels": served}})
	})
	c.create(t, "/api/v1/namespaces/default/services", "served", object{
		"clusterIP": address, "selector": served, "ports": []object{{"name": "a", "port": 80, "targetPort": 8080}, {"name": "b", "port": 81, "targetPort": 8081}},
	})
	c.inPod(t, controlPlane, "httpd -p 8080 -h /etc; httpd -p 8081 -h /etc; true")
	const fetch = "timeout 10 wget -q -O /dev/null http://" + address
	c.inPod(t, worker, fetch+":80/hostname && "+fetch+":81/hostname")
	c.create(t, "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies", "served", object{
		"podSelector": object{"matchLabels": served},
		"ingress":     []object{{"from": []object{{"podSelector": object{}}}, "ports": []object{{"port": 8080}}}},
	})
	c.inPod(t, worker, "! "+fetch+":81/hostname && "+fetch+":80/hostname")
}

func (c cluster) restart(t *testing.T, p *harness.Project) {
	var before []kube.Node
	eventually(t, "the Nodes", func() (err error) {
		before, err = kube.List[kube.Node](t.Context(), c.api, "/api/v1/nodes")
		return err
	})
	// The second boot is the turn of kube-proxy's default mode on the image's kernel.
	eventually(t, "kube-proxy's new mode to be stored", func() error { return c.setProxyMode(t, "nftables") })
	p.Run("lab", "stop", "rendezvous")
	c.onHost(t, controlPlane, "systemd-run --on-active=10 --timer-property=AccuracySec=1 systemctl reboot")
	p.Run("lab", "reboot", worker)
	eventually(t, "both nodes to be Ready after a new boot", func() error { return c.rebooted(t, before) })

	for node, wantReplay := range map[string]bool{controlPlane: false, worker: true} {
		console, err := os.ReadFile(c.lab.ConsolePath(node))
		harness.Must(t, err)
		crashed := strings.Contains(string(console), "Oops: int3") // The emulator's fault.
		if got := strings.Contains(string(console), "shutdown was not clean"); got != wantReplay && !crashed {
			t.Errorf("%s replayed its state's journal: %t", node, got)
		}
	}

	c.inPod(t, worker, "nc -w 5 10.233.0.1 443 < /dev/null")
	wantAll(t, c.onHost(t, worker, "nft list map ip kube-proxy service-ips"), `10\.233\.0\.1 \. tcp \. 443`)
	c.nfsServes(t)
}

func (c cluster) setProxyMode(t *testing.T, mode string) error {
	const path, key = "/api/v1/namespaces/kube-system/configmaps/kube-proxy", "config.conf"
	config, err := kube.Get[struct{ Data map[string]string }](t.Context(), c.api, path)
	if err != nil {
		return err
	}
	changed := strings.Replace(config.Data[key], "\nmode: ipvs\n", "\nmode: "+mode+"\n", 1)
	return kube.Patch(t.Context(), c.api, path, object{"data": object{key: changed}})
}

func (c cluster) rebooted(t *testing.T, before []kube.Node) error {
	now, err := kube.List[kube.Node](t.Context(), c.api, "/api/v1/nodes")
	if err != nil {
		return err
	}
	if len(now) != len(before) {
		return fmt.Errorf("there are %d nodes, not %d", len(now), len(before))
	}
	for i, n := range now {
		was, is := before[i].Status.NodeInfo, n.Status.NodeInfo
		if n.Name != before[i].Name || is.MachineID != was.MachineID || is.BootID == was.BootID || !n.Ready() {
			return fmt.Errorf("%s: Ready is %t, and %+v has become %+v", n.Name, n.Ready(), was, is)
		}
	}
	return nil
}
