//go:build e2e || vm

package e2e

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/standin"
)

func copyFile(t *testing.T, from, to string) {
	t.Helper()
	r, err := os.Open(from)
	harness.Must(t, err)
	defer r.Close()
	harness.Must(t, os.MkdirAll(filepath.Dir(to), 0o755))
	w, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	harness.Must(t, err)
	_, err = io.Copy(w, r)
	harness.Must(t, cmp.Or(err, w.Close()))
}

// seedCache gives a new cache the packages and the compiled programs of a lock,
// and nothing that was made from them. It returns the names of those blobs.
func seedCache(t *testing.T, dir string, pins lock.File) (blobs []string) {
	t.Helper()
	from := filepath.Join(standin.CacheDir(t), "v1")
	for _, p := range pins.Packages["amd64"] {
		blobs = append(blobs, p.SHA256.Hex())
	}
	for _, c := range pins.Components {
		for _, digest := range c.Programs["amd64"] {
			blobs = append(blobs, digest.Hex())
		}
	}
	for _, blob := range blobs {
		copyFile(t, filepath.Join(from, "blobs", blob), filepath.Join(dir, "v1", "blobs", blob))
	}
	// A memo is believed only when its blobs are there.
	harness.Must(t, os.CopyFS(filepath.Join(dir, "v1", "memos"), os.DirFS(filepath.Join(from, "memos"))))
	return blobs
}

// handOver gives a folder to a user who is not root, and returns what runs a program as that user.
func handOver(t *testing.T, dir string) (user syscall.SysProcAttr) {
	t.Helper()
	if os.Geteuid() == 0 {
		const nobody = 65534
		user.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		harness.Must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error { return cmp.Or(err, os.Lchown(path, nobody, nobody)) }))
	}
	return user
}
