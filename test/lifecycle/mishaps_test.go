//go:build cluster

package lifecycle

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

const secondPlane = "control-plane-2"

// TestRolloutMishaps has etcd on a machine of its own, where its quorum does not guard the API servers.
func TestRolloutMishaps(t *testing.T) {
	image := imageWithBrokenDNS(t)
	c := up(t, "roles: {control-plane: {count: 2}, etcd: {count: 1}, worker: {count: 1}}\n")

	c.stage("a removal leaves a control plane that is stuck", removePastAStuckPlane)
	held := c.stage("an upgrade takes no API server down while the other cannot be reached", func(c cluster) {
		// The rendezvous goes on hearing that both serve, as it does just after a power cut.
		before := c.Status()
		c.hideAPIs()
		c.refuses(1, "It goes on", "upgrade", image, "--yes", "--no-backup", "--force", "--timeout", "1s")
		c.awaitRollout("waits for an API server", func(r protocol.Rollout) bool {
			return strings.Contains(fmt.Sprint(r.Doing), "the API server of control-plane-")
		})
		time.Sleep(10 * time.Second)
		for _, name := range []string{firstPlane, secondPlane} {
			if n := named(c.Status(), name); n.BootID != named(before, name).BootID || !n.Serving {
				c.t.Errorf("%s has gone down: %+v", name, n)
			}
			c.Exec(name, "nft", "delete", "table", "inet", "hide")
		}
	})
	if held {
		c.stage("a CoreDNS that crashes stops the upgrade, and is put back", func(c cluster) {
			c.refuses(1, "this build is broken", "upgrade", "--timeout", "10m")
			c.says("stopped", "status")
			c.await("the old CoreDNS is back", func() error {
				running, err := c.API().Raw(c.t.Context(), "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-dns")
				if strings.Contains(string(running), "broken") || !strings.Contains(string(running), `"ready":true`) {
					return fmt.Errorf("its pods are %.2000s (%w)", running, err)
				}
				return err
			})
		})
	}
}

func imageWithBrokenDNS(t *testing.T) string {
	program := filepath.Join(t.TempDir(), "coredns")
	compile := exec.Command("go", "build", "-o", program, "./testdata/crash")
	compile.Env = append(compile.Environ(), "CGO_ENABLED=0")
	if out, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	p := harness.New(t, header+fmt.Sprintf("image: {components: {coredns: {version: 1.14.7-broken, file: %q, sha256: %q}}}\n", program, harness.SHA256(t, program)))
	p.Run("build")
	return p.Path("out", "lifecycle.raw")
}

// hideAPIs has each control plane refuse the other at its API server's port.
func (c cluster) hideAPIs() {
	for name, from := range map[string]string{firstPlane: secondPlane, secondPlane: firstPlane} {
		other, _ := c.Lab().Node(from)
		c.Exec(name, "nft", fmt.Sprintf("table inet hide { chain input { type filter hook input priority -10; ip saddr %s tcp dport %d reject with tcp reset; }; }", other.Address, protocol.APIPort))
	}
}

// removePastAStuckPlane takes its kubeconfig from the control plane that comes first by name. Its API server stays ready.
func removePastAStuckPlane(c cluster) {
	const conf = "/etc/kubernetes/admin.conf"
	// The node would repair garbage, but takes this for an edit.
	c.Exec(firstPlane, "sh", "-c", "cp $0 $0.good && echo 'kind: Config' > $0 && systemctl restart kiln-boot", conf)
	defer func() {
		c.Exec(firstPlane, "sh", "-c", "mv $0.good $0 && systemctl restart kiln-boot", conf)
		c.awaitNode(firstPlane, "is well again", func(n protocol.NodeStatus) bool { return n.Ready && n.Serving && n.Error == "" })
	}()
	c.awaitNode(firstPlane, "serves, and says what is wrong", func(n protocol.NodeStatus) bool { return n.Serving && n.Error != "" })
	c.says("wiped and powered off", "node", "remove", theWorker, "--force", "--yes", "--timeout", "5m")
	c.awaitGone(nodes + theWorker)
}
