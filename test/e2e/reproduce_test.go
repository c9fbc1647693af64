//go:build e2e

package e2e

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/test/harness"
)

func TestAnotherUserBuildsTheSameBytes(t *testing.T) {
	builds.Enter(t)
	p := built(t)
	pins, err := lock.Read(p.Path(lock.Name))
	harness.Must(t, err)

	// t.TempDir is closed to other users.
	dir, err := os.MkdirTemp("", "kiln-other-")
	harness.Must(t, err)
	defer os.RemoveAll(dir)
	seeded := seedCache(t, filepath.Join(dir, "cache"), pins)
	copyFile(t, harness.Source(t, "bin", "kiln"), filepath.Join(dir, "kiln"))
	copyFile(t, harness.Source(t, "bin", "kiln-boot"), filepath.Join(dir, "kiln-boot"))
	copyFile(t, p.Path(lock.Name), filepath.Join(dir, lock.Name))
	harness.Must(t, os.WriteFile(filepath.Join(dir, "cluster.yaml"), []byte("apiVersion: kiln/v1\nname: other\nroles: {worker: {count: 9}}\n"), 0o644))
	user := handOver(t, dir)
	build := func() string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", "umask 077; exec ./kiln build --locked --offline")
		cmd.Dir, cmd.SysProcAttr = dir, &user
		cmd.Env = []string{"PATH=", "TZ=Pacific/Chatham", "LANG=tr_TR.UTF-8", "GOMAXPROCS=3", "SOURCE_DATE_EPOCH=1", "KILN_CACHE=cache"}
		out, err := cmd.CombinedOutput()
		t.Logf("%s", out)
		harness.Must(t, err)
		if strings.Contains(string(out), "Compiling") {
			t.Error("it used the go command")
		}
		for _, suffix := range []string{".raw", ".root.squashfs"} {
			if ours, theirs := harness.SHA256(t, p.Path("out", "demo"+suffix)), harness.SHA256(t, filepath.Join(dir, "out", "other"+suffix)); ours != theirs {
				t.Errorf("%s is %s for one user and %s for the other", suffix, ours, theirs)
			}
		}
		return string(out)
	}
	build()

	// A quarter of what the first build made is damaged, and must be made again.
	blobs := filepath.Join(dir, "cache", "v1", "blobs")
	entries, err := os.ReadDir(blobs)
	harness.Must(t, err)
	for i, e := range entries {
		if i%4 != 0 || slices.Contains(seeded, e.Name()) {
			continue
		}
		f, err := os.OpenFile(filepath.Join(blobs, e.Name()), os.O_WRONLY, 0)
		harness.Must(t, err)
		_, err = f.WriteString("damage")
		harness.Must(t, cmp.Or(err, f.Close()))
	}
	harness.Must(t, os.RemoveAll(filepath.Join(dir, "out")))
	if out := build(); !strings.Contains(out, "an entry of the cache was damaged") {
		t.Error("the damage went unnoticed")
	}
}

func TestAComponentCompilesTheSameFromEmptyCaches(t *testing.T) {
	builds.Enter(t)
	pins, err := lock.Read(built(t).Path(lock.Name))
	harness.Must(t, err)
	cni := pins.Components["cni-plugins"]
	recipe := gobuild.CNI(cni.Version)
	for _, setting := range []string{"TZ=UTC", "GOAMD64=v3"} {
		dir := t.TempDir()
		// The compiler spends less time when it collects less garbage.
		environ := append(os.Environ(), setting, "GOGC=400", "GOCACHE="+filepath.Join(dir, "objects"), "GOMODCACHE="+filepath.Join(dir, "modules"))
		t.Cleanup(func() {
			clean := exec.Command("go", "clean", "-modcache")
			clean.Env = environ
			harness.Must(t, clean.Run())
		})
		tool, err := gobuild.Find(t.Context(), gobuild.Host{Environ: environ})
		harness.Must(t, err)
		paths, err := tool.Compile(t.Context(), gobuild.Job{Dir: t.TempDir(), Count: func(meter.Count) {}}, recipe, *cni.Go, "amd64")
		harness.Must(t, err)
		if got, locked := harness.SHA256(t, paths["cni-plugins"]), cni.Programs["amd64"]["cni-plugins"].Hex(); got != locked {
			t.Errorf("with %s it is %s, and the lock says %s", setting, got, locked)
		}
	}
}
