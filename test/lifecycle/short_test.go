//go:build e2e

package lifecycle

import (
	"testing"

	"github.com/kiln/kiln/test/harness"
)

// TestApplyUpgradeBackupRestore is the short scenario that every change must pass.
func TestApplyUpgradeBackupRestore(t *testing.T) {
	c := up(t, "roles: {control-plane: {count: 1}, worker: {count: 1}}\n")
	c.stage("apply", changeMaxPods)
	c.stage("upgrade", func(c cluster) {
		next := harness.New(t, header+"image: {files: [{path: /usr/share/edition, content: second}]}\n")
		next.Run("build")
		c.cordon(theWorker, true)
		c.says("2 of 2 machines run", "upgrade", next.Path("out", "lifecycle.raw"), "--yes", "--no-backup", "--timeout", "6m")
		for _, name := range []string{firstPlane, theWorker} {
			if edition := c.Exec(name, "cat", "/usr/share/edition"); edition != "second" {
				c.t.Errorf("%s runs the edition %q", name, edition)
			}
			c.wantCordoned(name, name == theWorker)
		}
		c.cordon(theWorker, false)
	})
	if c.stage("backup", backUp) {
		c.stage("restore", func(c cluster) {
			c.destroy(firstPlane)
			restore(c, "", firstPlane)
		})
	}
}
