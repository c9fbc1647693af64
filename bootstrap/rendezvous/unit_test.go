package rendezvous

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

func TestSystemdAcceptsTheUnit(t *testing.T) {
	t.Parallel()
	analyze, name := need.Tool(t, "systemd-analyze"), "kiln-rendezvous.service"
	// It wants the program to exist.
	unit := bytes.Replace(must.Get(os.ReadFile(name)), []byte("/usr/local/bin/kiln"), []byte(must.Get(os.Executable())), 1)
	path := filepath.Join(t.TempDir(), name)
	must.Do(os.WriteFile(path, unit, 0o644))
	if out, err := exec.Command(analyze, "verify", path).CombinedOutput(); err != nil || bytes.Contains(out, []byte(name)) {
		t.Fatalf("%v: %s", err, out)
	}
}
