//go:build e2e

package e2e

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/registry"
)

// remains lists the files below the folders, and the processes that have one of them in their environment.
func remains(t *testing.T, folders ...string) (found []string) {
	processes, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, dir := range folders {
		harness.Must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			found = append(found, path)
			return err
		}))
		for _, path := range processes {
			if env, _ := os.ReadFile(path); strings.Contains(string(env), dir) {
				found = append(found, path)
			}
		}
	}
	return found
}

// A lab's is in TestTwoLabsAndTheirEnds.
func TestCtrlCLeavesNothingBehind(t *testing.T) {
	builds.Enter(t)
	p, r, tmp, out := built(t), registry.Start(t), t.TempDir(), t.TempDir()
	pinned, full := fileText(t, p.Path(lock.Name)), linkedCache(t, "")
	interrupt := func(cache, words string, wait func(), args ...string) {
		t.Helper()
		scratch := filepath.Join(cache, "v1", "tmp")
		harness.Must(t, os.MkdirAll(scratch, 0o755))
		p.Env = []string{"KILN_CACHE=" + cache, "TMPDIR=" + tmp}
		before, cmd := remains(t, p.Dir, tmp, out, scratch), p.Command(args...)
		got := harness.During(t, cmd, words, func() { wait(); harness.Must(t, cmd.Process.Signal(os.Interrupt)) })
		if got.Code != 1 || got.Stdout != "" || !strings.HasSuffix(got.Stderr, "kiln: interrupted\n") {
			t.Errorf("Ctrl-C at %q: %v", words, got.Err)
		}
		if after := remains(t, p.Dir, tmp, out, scratch); !slices.Equal(before, after) || fileText(t, p.Path(lock.Name)) != pinned {
			t.Errorf("kiln %s at %q changed the lock, or left %q", args[0], words, slices.DeleteFunc(after, func(s string) bool { return slices.Contains(before, s) }))
		}
	}
	// Wherever that moment falls, the outcome must be the same.
	moment := func() { time.Sleep(20 * time.Millisecond) }

	asked := make(chan struct{}, 16)
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		asked <- struct{}{}
		<-r.Context().Done()
	}))
	defer silent.Close()
	interrupt(full, "Debian: ", func() { <-asked }, "lock", "--update", "--debian-mirror", silent.URL)
	pins, err := lock.Read(p.Path(lock.Name))
	harness.Must(t, err)
	lacking := linkedCache(t, pins.Components["kubernetes"].Programs["amd64"]["kubernetes"].Hex())
	interrupt(lacking, "Compiling", func() {
		harness.Eventually(t, time.Minute, "the go command's own folder", func() error {
			if found, _ := filepath.Glob(filepath.Join(lacking, "v1", "tmp", "*", "go-build*")); found == nil {
				return fs.ErrNotExist
			}
			return nil
		})
	}, "lock")

	interrupt(full, "Writing", moment, "build", "-o", out, "--format", "raw,qcow2")
	interrupt(full, "Writing", moment, "bundle", "create", "-o", filepath.Join(out, "site.kiln"))

	ref := append(r.Flags(), r.Host+"/os/kiln:v1")
	midway := func() { r.Await(10 << 20) }
	interrupt(full, "Pushing to", midway, append([]string{"push"}, ref...)...)
	pull := append([]string{"pull", "-o", out, "--format", "qcow2"}, ref...)
	refused(t, p.Try(pull...), 2, "was not found")
	p.Run(append([]string{"push"}, ref...)...)
	empty := t.TempDir()
	interrupt(empty, "Fetching", midway, pull...)
	interrupt(empty, "Writing", moment, pull...)
}
