//go:build e2e

package lifecycle

import (
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/registry"
)

const (
	gateway = "198.18.0.1"
	// labRegistry is where the nodes reach the test's registry.
	labRegistry = gateway + ":5000"
)

// TestApplyUpgradeBackupRestore is the short scenario that every change must pass.
func TestApplyUpgradeBackupRestore(t *testing.T) {
	r := registry.Start(t, net.ParseIP(gateway))
	r.Limit(registry.GitLab)
	ca, err := os.ReadFile(r.CAFile)
	harness.Must(t, err)
	c := up(t, fmt.Sprintf(`cluster: {registries: {%q: {ca: %q, username: %q, password: {file: %q}}}}
roles: {control-plane: {count: 1}, worker: {count: 1}}
`, labRegistry, ca, registry.Username, r.PasswordFile))
	r.Serve(harness.Listen(t, c.Network(), labRegistry))

	c.stage("apply", changeMaxPods)
	c.stage("upgrade from a registry", func(c cluster) { upgradeFrom(c, r) })
	c.stage("a restarted rendezvous takes no node on trust", restartWithoutWorker)
	if c.stage("backup", withDeadWebhook) {
		c.stage("restore", func(c cluster) {
			c.destroy(firstPlane)
			restore(c, "", firstPlane)
			wantWebhookInForce(c)
		})
	}
}

func upgradeFrom(c cluster, r *registry.Registry) {
	ref := r.Host + "/os/kiln:second"
	private, public := registry.Key(c.t)
	next := harness.New(c.t, header+"image: {files: [{path: /usr/share/edition, content: second}]}\n")
	next.Run(append([]string{"push", ref, "--key", private}, r.Flags()...)...)

	c.cordon(theWorker, true)
	c.says("2 of 2 machines run", append([]string{"upgrade", ref, "--key", public, "--repository", labRegistry + "/os/kiln", "--yes", "--no-backup", "--timeout", "6m"}, r.Flags()...)...)
	for _, name := range []string{firstPlane, theWorker} {
		if edition := c.Exec(name, "cat", "/usr/share/edition"); edition != "second" {
			c.t.Errorf("%s runs the edition %q", name, edition)
		}
		c.wantCordoned(name, name == theWorker)
	}
	c.cordon(theWorker, false)
}

func restartWithoutWorker(c cluster) {
	c.Run("lab", "stop", theWorker)
	c.Run("lab", "reboot", "rendezvous")
	c.awaitReady(firstPlane)
	if n := named(c.Status(), theWorker); n.Name == "" || n.Ready || len(n.Certificates) == 0 {
		c.t.Errorf("the worker is off, and shows as %+v", n)
	}
	c.refuses(1, theWorker, "status", "--wait", "--timeout", "1s")
	c.Run("lab", "start", theWorker)
	c.says("2 of 2 machines ready", "status", "--wait", "--timeout", patience.String())
}
