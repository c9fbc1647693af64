//go:build cluster

// Package software runs other people's software on real nodes, and probes what it asks of them.
package software

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

const (
	plane    = "control-plane-1"
	worker   = "worker-1"
	manifest = `apiVersion: kiln/v1
name: software
image: %s
cluster:
  node: {network: {timeServers: [127.0.0.2]}, firewall: {default: deny}}
roles:
  control-plane: {count: 1, runs: [control-plane, worker]}
  worker: {count: %d}
`
)

func TestMain(m *testing.M) { harness.Main(m) }

type node struct {
	*harness.Project
	t    *testing.T
	name string
}

func (n node) on(name string) node { return node{n.Project, n.t, name} }

func (n node) step(name string, f func(node)) {
	n.t.Run(name, func(t *testing.T) { f(node{n.For(t), t, n.name}) })
}

// sh returns all that a script prints on the node.
func (n node) sh(script string) string {
	return strings.TrimSpace(n.TryExec(n.name, "sh", "-c", "exec 2>&1; export KUBECONFIG=/etc/kubernetes/admin.conf; "+script).Stdout)
}

// pod starts one on the node. Its script runs in the probe image, with each folder of the host mounted below /host.
func (n node) pod(name, script string, folders ...string) {
	n.t.Helper()
	var volumes, mounts []string
	for i, folder := range folders {
		volumes = append(volumes, fmt.Sprintf(`{"name": "v%d", "hostPath": {"path": %q, "type": "DirectoryOrCreate"}}`, i, folder))
		mounts = append(mounts, fmt.Sprintf(`{"name": "v%d", "mountPath": "/host/%[1]d"}`, i))
	}
	pod := json.RawMessage(fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"app": %q}}, "spec": {"nodeName": %q, "terminationGracePeriodSeconds": 0, "volumes": [%s],
		"containers": [{"name": "main", "image": %q, "command": ["sh", "-c", %q], "volumeMounts": [%s]}]}}`,
		name, strings.Split(name, "-")[0], n.name, strings.Join(volumes, ","), osimage.ProbeRef, script+"; sleep 999", strings.Join(mounts, ",")))
	// A namespace takes no pod until it has its service account.
	harness.Eventually(n.t, 30*time.Second, "the pod "+name, func() error {
		_, err := kube.Create(n.t.Context(), n.API(), "/api/v1/namespaces/default/pods", pod)
		return err
	})
	n.on(plane).expect("kubectl wait --timeout 20s --for condition=Ready pod/"+name+" >/dev/null || kubectl describe pod "+name, "")
}

// expect gives a script some time to print that.
func (n node) expect(script, want string) {
	n.t.Helper()
	got := n.sh(script)
	for deadline := time.Now().Add(10 * time.Second); got != want && time.Now().Before(deadline); got = n.sh(script) {
		time.Sleep(time.Second)
	}
	if got != want {
		n.t.Errorf("%s\ngave %q, want %q", script, got, want)
	}
}

// await is expect for what takes longer. It ends the step on a failure.
func (n node) await(limit time.Duration, script, want string) {
	n.t.Helper()
	began := time.Now()
	harness.Eventually(n.t, limit, script, func() error {
		if got := n.sh(script); got != want {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
	n.t.Logf("%q after %.0f s", want, time.Since(began).Seconds())
}

func TestSoftware(t *testing.T) {
	t.Run("listed packages", func(t *testing.T) {
		n := node{harness.New(t, fmt.Sprintf(manifest, "{layers: [iscsi, ./no-iscsid], packages: ["+listed+"]}", 1)), t, plane}
		harness.Must(t, os.CopyFS(n.Path("no-iscsid"), os.DirFS("testdata/no-iscsid")))
		n.Up()
		n.step("services", servicesRun)
		n.step("what else scripts declare", scriptsHaveHadTheirEffect)
		n.step("chrony", func(n node) { chronyFollowsTheManifest(n, "") })
		n.step("chrony and DHCP", chronyFollowsNetworkd)
		n.step("the contract", func(n node) { keepsTheContract(n.on(worker)) })
		n.step("Services beside an older nft", servicesWorkBesideAnOlderNft)
		n.step("metrics", metricsAreForAuthorisedScrapers)
		n.step("a runtime's installer", func(n node) { containerdTakesDropIns(n.on(worker)) })
		n.step("a chained plugin", func(n node) { chainedPluginStays(n.on(worker)) })
	})
	t.Run("a hand-made layer", func(t *testing.T) {
		n := node{harness.New(t, fmt.Sprintf(manifest, "{layers: [./chrony]}", 0)), t, plane}
		harness.Must(t, os.CopyFS(n.Path("chrony"), os.DirFS("testdata/chrony")))
		n.Up()
		chronyFollowsTheManifest(n, " 127.0.0.9")
	})
}
