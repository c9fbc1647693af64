//go:build cluster

// Package software runs other people's software on real nodes, and probes what it asks of them.
package software

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/test/harness"
)

const (
	plane    = "control-plane-1"
	manifest = `apiVersion: kiln/v1
name: software
image: %s
cluster:
  node: {network: {timeServers: [127.0.0.2]}}
roles:
  control-plane: {count: 1, runs: [control-plane, worker]}
`
)

func TestMain(m *testing.M) { harness.Main(m) }

type node struct {
	*harness.Project
	t *testing.T
}

func (n node) step(name string, f func(node)) {
	n.t.Run(name, func(t *testing.T) { f(node{n.For(t), t}) })
}

// sh returns all that a script prints on the node.
func (n node) sh(script string) string {
	return strings.TrimSpace(n.TryExec(plane, "sh", "-c", "exec 2>&1; export KUBECONFIG=/etc/kubernetes/admin.conf; "+script).Stdout)
}

// expect gives a script some time to print that.
func (n node) expect(script, want string) {
	n.t.Helper()
	got := n.sh(script)
	for deadline := time.Now().Add(20 * time.Second); got != want && time.Now().Before(deadline); got = n.sh(script) {
		time.Sleep(time.Second)
	}
	if got != want {
		n.t.Errorf("%s\ngave %q, want %q", script, got, want)
	}
}

func TestSoftware(t *testing.T) {
	t.Run("built in", func(t *testing.T) {
		n := node{harness.New(t, fmt.Sprintf(manifest, "{layers: [chrony]}")), t}
		n.Up()
		n.step("chrony", func(n node) { chronyFollowsTheManifest(n, "") })
		n.step("chrony and DHCP", chronyFollowsNetworkd)
	})
	t.Run("a hand-made layer", func(t *testing.T) {
		n := node{harness.New(t, fmt.Sprintf(manifest, "{layers: [./chrony]}")), t}
		harness.Must(t, os.CopyFS(n.Path("chrony"), os.DirFS("testdata/chrony")))
		n.Up()
		chronyFollowsTheManifest(n, " 127.0.0.9")
	})
}
