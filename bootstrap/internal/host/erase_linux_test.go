package host

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/test/need"
)

func TestEraseStaysOutOfMountsAndLinks(t *testing.T) {
	need.Root(t)
	root, volume := t.TempDir(), t.TempDir()
	at := func(path string) string { return filepath.Join(root, path) }
	var err error
	for _, path := range []string{at("a/b/secret"), at("a/spared/seed"), at("pod/mount/hidden"), filepath.Join(volume, "data")} {
		_, made := WriteFile(path, []byte("x"), 0o600)
		err = errors.Join(err, made)
	}
	err = errors.Join(err, os.Symlink(volume, at("link")))
	done := make(chan error)
	go func() {
		// The thread ends with the goroutine, and its mounts with it.
		runtime.LockOSThread()
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			done <- err
		} else if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			done <- err
		} else {
			done <- errors.Join(unix.Mount(volume, at("pod/mount"), "", unix.MS_BIND, ""), Erase([]string{root, at("none")}, []string{at("a/spared")}), unix.Unmount(at("pod/mount"), 0))
		}
	}()
	if err := errors.Join(err, <-done); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]bool{at("a/b"): false, at("link"): false, at("a/spared/seed"): true, filepath.Join(volume, "data"): true} {
		if Exists(path) != want {
			t.Errorf("%s exists: %t", path, !want)
		}
	}
}
