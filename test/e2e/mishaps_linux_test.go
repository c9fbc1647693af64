//go:build e2e

package e2e

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
	"github.com/kiln/kiln/test/standin"
)

// smallDisk returns a folder with room for so much.
func smallDisk(t *testing.T, size string) string {
	t.Helper()
	need.Root(t)
	dir := t.TempDir()
	harness.Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size="+size))
	t.Cleanup(func() { harness.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func TestFullDiskLeavesThePreviousOutput(t *testing.T) {
	builds.Enter(t)
	out, p := smallDisk(t, "32m"), built(t)
	previous := filepath.Join(out, "demo.raw")
	harness.Must(t, os.WriteFile(previous, []byte("the previous image"), 0o644))
	refused(t, p.Try("build", "-o", out), 1, "no space left on device")
	if left, _ := os.ReadDir(out); len(left) != 1 || fileText(t, previous) != "the previous image" {
		t.Errorf("the folder holds %v", left)
	}
}

// linkedCache returns a cache that links to all that the machine's has, but for one blob.
func linkedCache(t *testing.T, without string) string {
	t.Helper()
	dir := t.TempDir()
	_, err := cache.Open(dir)
	harness.Must(t, err)
	for _, kind := range []string{"blobs", "memos"} {
		from := filepath.Join(standin.CacheDir(t), "v1", kind)
		entries, err := os.ReadDir(from)
		harness.Must(t, err)
		for _, e := range entries {
			if e.Name() != without {
				harness.Must(t, os.Symlink(filepath.Join(from, e.Name()), filepath.Join(dir, "v1", kind, e.Name())))
			}
		}
	}
	return dir
}

// cacheWithout returns a cache that lacks one package.
func cacheWithout(t *testing.T, p lock.Package) string {
	t.Helper()
	dir := linkedCache(t, p.SHA256.Hex())
	c, err := cache.Open(dir)
	harness.Must(t, err)
	// Its unpacked files would make the download needless.
	harness.Must(t, c.Remember("entries deb 1 "+p.SHA256.Hex(), nil))
	return dir
}

func TestBuildThroughMishaps(t *testing.T) {
	builds.Enter(t)
	p := built(t)
	want := harness.SHA256(t, p.Path("out", "demo.raw"))
	pins, err := lock.Read(p.Path(lock.Name))
	harness.Must(t, err)
	bash := pins.Packages["amd64"][slices.IndexFunc(pins.Packages["amd64"], func(p lock.Package) bool { return p.Name == "bash" })]
	content, err := standin.Archive(t, "amd64").Fetch(t.Context(), bash)
	harness.Must(t, err)
	deb := bytesOf(t, tree.Entry{Content: content})

	dir, out := cacheWithout(t, bash), t.TempDir()
	build := func(mirror http.HandlerFunc) harness.Result {
		server := httptest.NewServer(mirror)
		defer server.Close()
		p.Env = []string{"KILN_CACHE=" + dir, "KILN_DEBIAN_SECURITY_MIRROR=" + server.URL}
		return p.Try("build", "--locked", "--debian-mirror", server.URL, "-o", out)
	}

	refused(t, build(http.NotFound), 1, "package bash", "KILN_DEBIAN_MIRROR=snapshot", "kiln lock --update")
	refused(t, build(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, len(deb))) }), 1, "package bash", "wrong checksum")

	var requests atomic.Int32
	harness.Must(t, build(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			w.Header().Set("Content-Length", strconv.Itoa(len(deb)))
			_, _ = w.Write(deb[:len(deb)/2])
			return
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(deb))
	}).Err)
	if got := harness.SHA256(t, filepath.Join(out, "demo.raw")); got != want || requests.Load() != 2 {
		t.Errorf("after a cut download and %d requests the image is %s, not %s", requests.Load(), got, want)
	}
}
