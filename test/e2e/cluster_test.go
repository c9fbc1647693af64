//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/operator/check"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

// nodes are those of the manifest that kiln init writes.
var nodes = []string{"control-plane-1", "worker-1", "worker-2"}

// TestContainerCluster's parts share one lab, and the later ones change it.
func TestContainerCluster(t *testing.T) {
	labs.Enter(t)
	need.Root(t)
	p := harness.New(t, manifests.Starter())
	p.Run("build") // This fills the cache, if no other test has.
	harness.Must(t, errors.Join(os.Remove(p.Path("kiln.lock")), os.RemoveAll(p.Path("out"))))
	before := inspectHost(t)
	started := time.Now()
	up := p.Up()
	next := up.Stdout
	t.Logf("with a warm cache, kiln lab up took %s", time.Since(started).Round(time.Second))
	if said := up.Stderr + up.Stdout; strings.Count(said, "\n") > 25 {
		t.Errorf("piped, kiln lab up is to print at most 25 lines:\n%s", said)
	}

	t.Run("the printed command shows Ready nodes", func(t *testing.T) {
		shell := exec.Command("/bin/sh", "-c", next)
		shell.Env = []string{"HOME=" + t.TempDir()}
		out, err := shell.CombinedOutput()
		if err != nil || strings.Count(string(out), " Ready ") != len(nodes) {
			t.Errorf("%s: %v\n%s", next, err, out)
		}
	})
	part := func(name string, test func(*testing.T, *harness.Project)) {
		t.Run(name, func(t *testing.T) { test(t, p.For(t)) })
	}
	part("no token is left", noTokenIsLeft)
	// These only look, so they fill the time in which kiln check waits.
	var looking sync.WaitGroup
	looking.Go(func() {
		part("cloud-init read identical user-data", cloudInitReadUserData)
		part("machines differ", machinesDiffer)
		part("kubeadm accepts its configuration", kubeadmAcceptsConfig)
	})
	part("kiln check passes and cleans up", checkPasses)
	looking.Wait()
	part("images are baked and pinned", imagesAreBaked)
	part("layers are as containerd would unpack them", layersAreUnpackedRight)
	part("no unit failed", noUnitFailed)
	part("an image is loaded", imageIsLoaded)
	part("a worker is added", workerIsAdded)
	part("pods run the loaded image on old nodes and new", loadedImageRuns)
	part("kiln check names a broken DNS", checkNamesBrokenDNS)
	part("nodes reboot without the rendezvous", rebootWithoutRendezvous)
	if after := inspectHost(t); after != before {
		t.Errorf("the host had\n%s\nand now has\n%s", before, after)
	}
}

func noTokenIsLeft(t *testing.T, p *harness.Project) {
	if tokens := p.Tokens(); len(tokens) > 0 {
		t.Errorf("bootstrap tokens: %v", tokens)
	}
}

type named struct {
	kube.ObjectMeta `json:"metadata"`
}

func checkPasses(t *testing.T, p *harness.Project) {
	report := harness.Decode[check.Report](t, p.Run("check", "--json"))
	var passed []string
	for _, r := range report.Checks {
		if t.Log(r.Name, r.Detail); r.OK {
			passed = append(passed, r.Name)
		}
	}
	if want := []string{"api", "nodes", "etcd", "system-pods", "pod-to-pod", "service-dns", "policy", "health"}; !slices.Equal(passed, want) {
		t.Errorf("passed %v, want %v", passed, want)
	}
	api := p.API()
	if pods, err := kube.List[named](t.Context(), api, "/api/v1/pods?labelSelector=kiln-check"); err != nil || len(pods) > 0 {
		t.Errorf("pods are left: %v, %v", pods, err)
	}
	harness.Eventually(t, time.Minute, "the check's namespace to go", func() error {
		namespaces, err := kube.List[named](t.Context(), api, "/api/v1/namespaces")
		if i := slices.IndexFunc(namespaces, func(ns named) bool { return strings.HasPrefix(ns.Name, "kiln-check") }); i >= 0 {
			return fmt.Errorf("%s is left", namespaces[i].Name)
		}
		return err
	})
}

func checkNamesBrokenDNS(t *testing.T, p *harness.Project) {
	api := p.API()
	route := func(app string) {
		patch := map[string]map[string]map[string]string{"spec": {"selector": {"k8s-app": app}}}
		harness.Must(t, kube.Patch(t.Context(), api, "/api/v1/namespaces/kube-system/services/kube-dns", patch))
	}
	route("nothing")
	defer route("kube-dns")
	// A check that fails takes all its time, and only a busy machine needs much to start the probes.
	var r harness.Result
	for _, timeout := range []string{"12s", "60s"} {
		r = p.Try("check", "--json", "--timeout", timeout)
		wrong := slices.ContainsFunc(harness.Decode[check.Report](t, r.Stdout).Checks, func(c check.Result) bool {
			return c.OK == (c.Name == "service-dns") || !c.OK && !strings.Contains(c.Detail, "does not reach servers.")
		})
		if !wrong && r.Code == 1 {
			return
		}
	}
	t.Errorf("exit code %d: %s", r.Code, r.Stdout)
}

func cloudInitReadUserData(t *testing.T, p *harness.Project) {
	l := p.Lab()
	for _, node := range l.Nodes {
		rendered := p.Run("render", "--role", node.Role, "--file", l.ManifestPath(), "--state", l.StateDir())
		if read := p.Exec(node.Name, "cat", "/var/lib/cloud/instance/user-data.txt"); read != rendered {
			t.Errorf("%s read other user-data than kiln render gives for its role", node.Name)
		}
		// It exits 2 even for a warning.
		p.Exec(node.Name, "cloud-init", "status", "--wait", "--long")
		if out := p.Exec(node.Name, "cloud-init", "schema", "--config-file", "/var/lib/cloud/instance/user-data.txt"); !strings.HasPrefix(out, "Valid schema") {
			t.Errorf("%s: %s", node.Name, out)
		}
	}
}

func machinesDiffer(t *testing.T, p *harness.Project) {
	for _, file := range []string{"/etc/machine-id", "/etc/ssh/ssh_host_ed25519_key.pub"} {
		seen := map[string]bool{}
		for _, node := range nodes {
			// A key's comment names the host, and would differ for the same key.
			words := strings.Fields(p.Exec(node, "cat", file))
			seen[words[min(1, len(words)-1)]] = true
		}
		if len(seen) != len(nodes) {
			t.Errorf("%d nodes have %d different %s", len(nodes), len(seen), file)
		}
	}
}

func imagesAreBaked(t *testing.T, p *harness.Project) {
	type images struct {
		Images []struct {
			RepoTags []string
			Pinned   bool
		}
	}
	for _, node := range nodes {
		baked, err := osimage.ParseContents([]byte(p.Exec(node, "cat", osimage.ContentsPath)))
		harness.Must(t, err)
		held := harness.Decode[images](t, p.Exec(node, "crictl", "images", "--output", "json")).Images
		if !strings.HasPrefix(node, "control-plane") {
			baked.Images = slices.DeleteFunc(baked.Images, func(i osimage.Container) bool { return i.Role == osimage.RoleControlPlane })
		}
		if len(held) != len(baked.Images) {
			t.Errorf("%s has the images %+v, and needs %+v", node, held, baked.Images)
		}
		for _, image := range held {
			if !image.Pinned || !slices.ContainsFunc(baked.Images, func(i osimage.Container) bool { return slices.Contains(image.RepoTags, i.Ref) }) {
				t.Errorf("%s has %+v, which is not baked in or not pinned", node, image)
			}
		}
		if log := p.Exec(node, "journalctl", "--unit", "containerd"); strings.Contains(log, "PullImage") || !strings.Contains(log, "RunPodSandbox") {
			t.Errorf("containerd on %s pulled an image, or does not log its calls:\n%s", node, log)
		}
	}
	pulls, err := kube.List[named](t.Context(), p.API(), "/api/v1/events?fieldSelector=reason%3DPulling")
	if err != nil || len(pulls) > 0 {
		t.Errorf("pulls: %v, %v", pulls, err)
	}
}

func noUnitFailed(t *testing.T, p *harness.Project) {
	for _, node := range nodes {
		if failed := p.Exec(node, "systemctl", "--failed", "--no-legend"); failed != "" {
			t.Errorf("%s: %s", node, failed)
		}
	}
}

func kubeadmAcceptsConfig(t *testing.T, p *harness.Project) {
	for _, node := range nodes {
		if r := p.TryExec(node, "kubeadm", "config", "validate", "--config", "/run/kiln/kubeadm.yaml"); r.Stdout != "ok\n" || r.Stderr != "" {
			t.Errorf("%s: %s%s", node, r.Stdout, r.Stderr)
		}
	}
}

func workerIsAdded(t *testing.T, p *harness.Project) {
	if r := p.Try("lab", "add", "--role", "control-plane"); r.Code != 2 || !strings.Contains(r.Stderr, "no vacant place") {
		t.Errorf("a control plane beyond the count: %v", r.Err)
	}
	name := strings.TrimSpace(p.Run("lab", "add", "--role", "worker"))
	node, err := kube.Get[kube.Node](t.Context(), p.API(), "/api/v1/nodes/"+name)
	if err != nil || name != "worker-3" || !node.Ready() {
		t.Errorf("%s: %+v, %v", name, node.Status.Conditions, err)
	}
}

func rebootWithoutRendezvous(t *testing.T, p *harness.Project) {
	api := p.API()
	before, err := kube.List[kube.Node](t.Context(), api, "/api/v1/nodes")
	harness.Must(t, err)
	p.Exec("control-plane-1", "systemctl", "mask", "--now", "kiln-rendezvous")
	// One worker reboots itself, and the other two machines lose power.
	p.TryExec("worker-1", "systemctl", "reboot")
	p.Run("lab", "reboot", "control-plane-1", "worker-2")
	started := time.Now()
	harness.Eventually(t, 4*time.Minute, "the same nodes to be Ready in a new boot", func() error {
		after, err := kube.List[kube.Node](t.Context(), api, "/api/v1/nodes")
		if err != nil || len(after) != len(before) {
			return fmt.Errorf("%d nodes: %w", len(after), err)
		}
		for i, n := range after {
			was, is := before[i].Status.NodeInfo, n.Status.NodeInfo
			if n.UID != before[i].UID || is.MachineID != was.MachineID || !n.Ready() || slices.Contains(nodes, n.Name) && is.BootID == was.BootID {
				return fmt.Errorf("%s was %+v and is %+v, Ready %t", n.Name, was, is, n.Ready())
			}
		}
		return nil
	})
	t.Logf("the nodes were back after %s", time.Since(started).Round(time.Second))
	p.Run("check", "--kubeconfig", p.Lab().KubeconfigPath())
}
