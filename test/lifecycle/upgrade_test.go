//go:build cluster

package lifecycle

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

const (
	older, newer = "1.36.3", "1.37.2"
	gapLimit     = 5 * time.Second
	// upstream is a setting that kubeadm would take for its own default, and undo.
	upstream = "192.0.2.53"
	corefile = "/api/v1/namespaces/kube-system/configmaps/coredns"
)

// upOlder starts a cluster of the older version, and builds the newer image beside it.
func upOlder(t *testing.T, roles string) (c cluster, image string) {
	next := harness.New(t, header+"image: {kubernetes: "+newer+"}\n")
	next.Run("build")
	return up(t, "image: {kubernetes: "+older+"}\ncluster: {dns: {upstreams: ["+upstream+"]}}\nroles: "+roles+"\n"), next.Path("out", "lifecycle.raw")
}

func TestUpgradeUnderLoad(t *testing.T) {
	c, image := upOlder(t, "{control-plane: {count: 3}, worker: {count: 2}}")
	calls, writes := c.startCallers(), c.startWriter()
	c.says("5 of 5 machines run", "upgrade", image, "--yes", "--recipient", c.recipient, "--timeout", "12m")
	c.stage("the API kept every write, and answered throughout", writes)
	c.stage("the Service answered throughout", calls)
	c.stage("all is of the new version", wantUpgraded)
}

func TestUpgradeOfOneControlPlane(t *testing.T) {
	const worker = "worker-1"
	c, image := upOlder(t, "{control-plane: {count: 1}, worker: {count: 1}}")
	const budget = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
	c.create(pods, sleeper("guarded"))
	c.create(budget, `{"metadata": {"name": "guarded"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}}`)
	c.awaitText(pods+"/guarded", `"phase":"Running"`)

	c.stage("nothing happens unasked", func(c cluster) {
		c.says("only a restore of the backup leads back", "upgrade", image, "--dry-run")
		c.refuses(2, "add --yes", "upgrade", image)
		c.refuses(2, "control planes move together", "upgrade", image, "--only", worker, "--yes")
		c.says("No upgrade is under way", "upgrade")
	})
	held := c.stage("it goes on without the command, up to a budget", func(c cluster) {
		c.refuses(1, "It goes on", "upgrade", image, "--yes", "--timeout", "1s", "--backup-dir", "backups", "--recipient", c.recipient)
		if backups, _ := os.ReadDir(c.Path("backups")); len(backups) != 1 {
			c.t.Errorf("the backups are %v", backups)
		}
		c.Run("lab", "reboot", "rendezvous")
		c.awaitRollout("is held by the budget", func(r protocol.Rollout) bool {
			return strings.Contains(fmt.Sprint(r.Doing), "default/guarded may not be evicted")
		})
		c.says("1 of 2 machines done", "status")
		c.refuses(1, "an upgrade is under way", "node", "remove", worker, "--yes")
		c.wantPinned(worker, older, newer)
	})
	if !held {
		return
	}
	c.stage("a cancel uncordons", func(c cluster) {
		c.says("1 of 2 machines run", "upgrade", "--cancel", "--yes", "--timeout", patience.String())
		if n, err := kube.Get[kube.Node](c.t.Context(), c.API(), nodes+worker); err != nil || n.Spec.Unschedulable || n.Status.NodeInfo.KubeletVersion != "v"+older {
			c.t.Errorf("%s is %+v, %+v (%v)", worker, n.Spec, n.Status.NodeInfo, err)
		}
	})
	c.stage("it resumes, and brings in a machine of the old image", func(c cluster) {
		c.Run("lab", "add", "--role", "worker", "--no-wait")
		c.awaitNode("worker-2", "is told why it cannot join", func(n protocol.NodeStatus) bool {
			return n.Slots.Running != "" && strings.Contains(fmt.Sprint(n.Advice), "run kiln upgrade")
		})
		harness.Must(c.t, c.API().Delete(c.t.Context(), budget+"/guarded"))
		c.says("3 of 3 machines run", "upgrade", image, "--yes", "--no-backup", "--batch", "2", "--timeout", "5m")
		wantUpgraded(c)
		c.says("No machine is left", "upgrade", image)
	})
	c.stage("a worker can go back, and the control plane cannot", func(c cluster) {
		// A lab of containers needs no disk file, and has built none.
		c.Run("build", "-o", "earlier")
		old := c.Path("earlier", "lifecycle.raw")
		c.refuses(2, "only kiln restore leads back", "upgrade", old, "--yes")
		c.says("1 of 1 machines run", "upgrade", old, "--only", worker, "--yes", "--no-backup", "--timeout", "5m")
		c.awaitText(nodes+worker, `"kubeletVersion":"v`+older)
		c.runsPods("afterwards")
	})
	c.stage("a control plane whose kubelet cannot start goes back, and the rollout stops", func(c cluster) {
		const plane = "control-plane-1"
		broken := harness.New(c.t, header+"image: {kubernetes: "+newer+`, files: [{path: /usr/lib/systemd/system/kubelet.service.d/99-broken.conf, content: "[Service]\nExecStart=\nExecStart=/usr/bin/false\n"}]}`)
		broken.Run("build")
		before := c.Status()
		c.refuses(1, plane+": it went back to its old image", "upgrade", broken.Path("out", "lifecycle.raw"), "--yes", "--no-backup", "--patience", "30s", "--timeout", "4m")
		c.awaitReady(plane)
		for _, n := range c.Status().Nodes {
			if was := named(before, n.Name); n.Slots.Running != was.Slots.Running || (n.BootID != was.BootID) != (n.Name == plane) {
				c.t.Errorf("%s was %+v in the boot %s, and is %+v in %s", n.Name, was.Slots, was.BootID, n.Slots, n.BootID)
			}
		}
		c.says("stopped: 0 of 3", "status")
	})
}

func (c cluster) awaitRollout(what string, reached func(protocol.Rollout) bool) {
	c.t.Helper()
	var last string
	harness.Eventually(c.t, 8*time.Minute, "the rollout, until it "+what, func() error {
		time.Sleep(time.Second)
		result := c.Try("status", "--json")
		if result.Err != nil {
			return result.Err
		}
		r := harness.Decode[protocol.Status](c.t, result.Stdout).Rollout
		if doing := fmt.Sprint(r.Doing); doing != last {
			last = doing
			c.t.Log(time.Now().Format(time.TimeOnly), doing)
		}
		if reached(r) {
			return nil
		}
		if !r.UnderWay() {
			c.t.Fatalf("the rollout has ended: %+v", r)
		}
		return fmt.Errorf("it is %+v", r)
	})
}

// wantPinned waits until the node keeps just those versions of kube-proxy from being collected.
func (c cluster) wantPinned(node string, versions ...string) {
	c.t.Helper()
	c.await(fmt.Sprint(node, " pins ", versions), func() error {
		var pinned []string
		for ref := range strings.FieldsSeq(c.Exec(node, "ctr", "-n", "k8s.io", "images", "list", "--quiet", `labels."io.cri-containerd.pinned"==pinned`)) {
			if _, version, ok := strings.Cut(ref, "/kube-proxy:v"); ok {
				pinned = append(pinned, version)
			}
		}
		if fmt.Sprint(pinned) != fmt.Sprint(versions) {
			return fmt.Errorf("it pins %q", pinned)
		}
		return nil
	})
}

func wantUpgraded(c cluster) {
	api := c.API()
	all, err := kube.List[kube.Node](c.t.Context(), api, "/api/v1/nodes")
	harness.Must(c.t, err)
	for _, n := range all {
		if !n.Ready() || n.Spec.Unschedulable || n.Status.NodeInfo.KubeletVersion != "v"+newer {
			c.t.Errorf("%s is %+v, %+v, Ready: %t", n.Name, n.Spec, n.Status.NodeInfo, n.Ready())
		}
		c.wantPinned(n.Name, newer)
		if left, _ := filepath.Glob(c.disk(n.Name, "etc/kubernetes/tmp/kubeadm-backup-*")); len(left) > 0 {
			c.t.Errorf("%s keeps %q", n.Name, left)
		}
	}
	type pod struct {
		kube.ObjectMeta `json:"metadata"`
		Spec            struct{ Containers []struct{ Image string } }
		Status          struct{ Conditions kube.Conditions }
	}
	c.await("every system pod is new and ready", func() error {
		system, err := kube.List[pod](c.t.Context(), api, "/api/v1/namespaces/kube-system/pods")
		for _, p := range system {
			if image := p.Spec.Containers[0].Image; strings.Contains(image, older) || strings.Contains(image, "etcd:3.6") || !p.Status.Conditions.True("Ready") {
				return fmt.Errorf("%s runs %s, and is %+v", p.Name, image, p.Status.Conditions.Get("Ready"))
			}
		}
		return err
	})
	c.awaitText(corefile, upstream)
	c.awaitText("/api/v1/namespaces/kube-system/configmaps/kubeadm-config", "v"+newer)
	c.Run("check")
}
