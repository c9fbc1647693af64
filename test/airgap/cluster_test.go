//go:build cluster && linux

package airgap

import (
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln/test/harness"
)

// cluster forms one whose manifest is the bundle's with the printed lines after it.
func (g gap) cluster(t *testing.T, lines, registryAddress string, flags ...string) {
	f := g.far.in(t)
	original, err := os.ReadFile(g.near.Path("cluster.yaml"))
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(f.Path("cluster.yaml"), append(original, lines...), 0o644))
	t.Cleanup(f.Finish)

	f.Up(append(flags, "--hold", "control-plane-1,worker-1", "--no-wait")...)
	w := newWatch(t, f, registryAddress)
	go f.forward(t.Context(), harness.Listen(t, w.net, registryAddress))
	f.Up(flags...)

	kubectl := func(args ...string) string {
		t.Helper()
		l := f.Lab()
		return f.program(t, append([]string{l.KubectlPath(), "--kubeconfig", l.KubeconfigPath()}, args...)...)
	}
	if held := f.Exec("worker-1", "crictl", "images"); strings.Contains(held, "airgap/app") {
		t.Errorf("the node has the workload's image already:\n%s", held)
	}
	// The images' own registry was on loopback, so a node that fell back to it would call itself.
	_, port, _ := strings.Cut(g.upstream.host(), ":")
	f.Exec("worker-1", "nft", "table inet origin { chain out { type filter hook output priority 0; tcp dport "+port+" counter; }; }")
	kubectl("wait", "--for=create", "serviceaccount/default")
	kubectl("run", "app", "--image", g.app)
	kubectl("wait", "--for=condition=Ready", "--timeout=90s", "pod/app")
	if said := kubectl("logs", "app"); !strings.Contains(said, "carried across the gap") {
		t.Errorf("the workload says %q", said)
	}
	// Only an image that the registry lacks would make a node fall back.
	for _, absent := range []string{g.upstream.host() + "/airgap/absent:1", "other.test/absent:1"} {
		if r := f.TryExec("worker-1", "crictl", "pull", absent); !strings.Contains(r.Stderr, "not found") {
			t.Errorf("pulling %s: %v", absent, r.Err)
		}
	}
	if counted := f.Exec("worker-1", "nft", "list table inet origin"); !strings.Contains(counted, "packets 0 ") {
		t.Errorf("the node called the images' own registry:\n%s", counted)
	}
	w.check(t, f, "worker-1")
}
