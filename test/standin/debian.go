package standin

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/harness"
)

// CacheDir is the folder of this machine's Kiln cache.
func CacheDir(t *testing.T) string {
	t.Helper()
	user, err := os.UserCacheDir()
	harness.Must(t, err)
	dir, err := filepath.Abs(cmp.Or(os.Getenv("KILN_CACHE"), filepath.Join(user, "kiln")))
	harness.Must(t, err)
	return dir
}

// Archive is Debian, through this machine's mirror and cache.
func Archive(t *testing.T, arch string) *debian.Archive {
	t.Helper()
	mirror, err := debian.ChooseMirror(debian.MirrorChoice{Getenv: os.Getenv, Host: os.DirFS("/")})
	harness.Must(t, err)
	c, err := cache.Open(CacheDir(t))
	harness.Must(t, err)
	return &debian.Archive{Download: &download.Client{Cache: c}, Mirror: mirror, Arch: arch, Now: time.Now()}
}

// Debian returns the files of packages, of all that they depend on, and of base-files. No script has run, so it has no accounts and no alternatives.
func Debian(t *testing.T, packages ...string) *tree.Tree {
	t.Helper()
	archive := Archive(t, runtime.GOARCH)
	pins, err := archive.Resolve(t.Context(), nil, debian.Request{Packages: append(packages, "base-files")})
	harness.Must(t, err)
	unpacked, err := archive.Unpack(t.Context(), pins)
	harness.Must(t, err)
	files := tree.New()
	for _, dir := range []string{"/bin", "/sbin", "/lib", "/lib64"} {
		harness.Must(t, files.Add(tree.Entry{Path: "/usr" + dir, Kind: tree.Dir, Mode: 0o755}, Link(dir, "usr"+dir)))
	}
	for _, p := range unpacked {
		harness.Must(t, files.Add(p.Entries...))
	}
	return files
}
