//go:build e2e || cluster

package lifecycle

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

const (
	backupFile = "cluster.backup"
	secrets    = "/api/v1/namespaces/default/secrets"
	configMaps = "/api/v1/namespaces/default/configmaps"
)

// withKey adds the flag, unless the cluster has a passphrase in its environment.
func (c cluster) withKey(flag, value string, args ...string) []string {
	if len(c.Env) > 0 {
		return args
	}
	return append(args, flag, value)
}

func (c cluster) restoring(file string, flags ...string) []string {
	return c.withKey("--identity", "identity", append([]string{"restore", file, "--yes"}, flags...)...)
}

func backUp(c cluster) {
	c.create(secrets, `{"metadata": {"name": "kept"}, "stringData": {"word": "swordfish"}}`)
	c.create(configMaps, `{"metadata": {"name": "kept"}, "data": {"word": "marmalade"}}`)
	c.says(backupFile, c.withKey("--recipient", c.recipient, "backup", "-o", backupFile)...)
	c.create(configMaps, `{"metadata": {"name": "later"}}`)
	c.refuses(2, "kiln serve is running", c.restoring(backupFile)...)
}

// restore destroys the rendezvous and boots the fresh machines, whose disks the caller has taken.
// An old control plane that still runs must hold the restore, until it is switched off.
func restore(c cluster, stillRuns string, fresh ...string) {
	c.Run("lab", "stop", "rendezvous")
	home := c.Lab().Home("rendezvous")
	harness.Must(c.t, os.RemoveAll(home))

	data, err := os.ReadFile(c.Path(backupFile))
	harness.Must(c.t, err)
	c.t.Logf("the backup has %d KiB", len(data)>>10)
	data[len(data)-100] ^= 1
	harness.Must(c.t, errors.Join(os.WriteFile(c.Path("damaged"), data, 0o600), os.WriteFile(c.Path("wrong"), []byte("another passphrase"), 0o600)))
	c.refuses(2, "damaged", c.restoring("damaged")...)
	c.refuses(2, "passphrase or identity is wrong", "restore", backupFile, "--passphrase-file", "wrong", "--yes")
	if _, err := os.Stat(home); !errors.Is(err, os.ErrNotExist) {
		c.t.Errorf("a refused restore made the state folder (%v)", err)
	}

	began := time.Now()
	c.says("in place", c.restoring(backupFile)...)
	c.Run(append([]string{"lab", "start", "rendezvous"}, fresh...)...)
	if stillRuns != "" {
		// Without it, the restore would have begun by then.
		time.Sleep(25 * time.Second)
		c.says(stillRuns+" of the old cluster still runs", "status")
		if s := c.Status(); s.Health != protocol.HealthRestoring || slices.ContainsFunc(s.Nodes, func(n protocol.NodeStatus) bool { return n.Step == protocol.StepInit }) {
			c.t.Errorf("the restore has begun: %+v", s)
		}
		c.Run("lab", "stop", stillRuns)
	}
	c.awaitReady(append(fresh, "worker-1")...)
	c.t.Logf("ready %s after kiln restore began", time.Since(began).Round(time.Second))

	c.awaitText(secrets+"/kept", base64.StdEncoding.EncodeToString([]byte("swordfish")))
	c.awaitText(configMaps+"/kept", "marmalade")
	c.awaitGone(configMaps + "/later")
	// kubeadm upgrade would pass over an add-on that is marked so.
	if config, err := c.API().Raw(c.t.Context(), "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"); err != nil || strings.Contains(string(config), "disabled") {
		c.t.Errorf("kubeadm's configuration is %s (%v)", config, err)
	}
	// The snapshot says Ready too, so only a new heartbeat counts.
	api := c.API()
	c.await("the old worker's kubelet reports", func() error {
		lease, err := kube.Get[struct{ Spec struct{ RenewTime time.Time } }](c.t.Context(), api, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/worker-1")
		if err == nil && lease.Spec.RenewTime.Before(began) {
			err = fmt.Errorf("its lease is of %s", lease.Spec.RenewTime)
		}
		return err
	})
	c.runsPods("restored")
	c.says("running", "status")
}

func restoreRendezvous(c cluster, names ...string) {
	c.Run("lab", "stop", "rendezvous")
	harness.Must(c.t, os.RemoveAll(c.Lab().Home("rendezvous")))
	c.says("in place", c.restoring(backupFile, "--rendezvous-only")...)
	c.Run("lab", "start", "rendezvous")
	c.awaitReady(names...)
	c.awaitText(configMaps+"/later", "later")
}

func backUpOnSchedule(c cluster) {
	cmd := c.Command("backup", "--dir", "backups", "--recipient", c.recipient, "--every", "10s", "--keep", "1", "--yes")
	out, err := cmd.StdoutPipe()
	harness.Must(c.t, err)
	harness.Must(c.t, cmd.Start())
	defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	var first, second string
	_, err = fmt.Fscanf(out, "%s\n%s\n", &first, &second)
	harness.Must(c.t, errors.Join(err, cmd.Process.Signal(os.Interrupt), cmd.Wait()))
	if left, _ := filepath.Glob(c.Path("backups", "*")); !slices.Equal(left, []string{c.Path(second)}) {
		c.t.Errorf("after %s and %s the folder has %q", first, second, left)
	}
	c.says("take back", "restore", second, "--identity", "identity", "--dry-run", "--state", "elsewhere", "--file", "none.yaml")
}
