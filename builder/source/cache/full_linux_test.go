package cache

import (
	"bytes"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

func TestFullDisk(t *testing.T) {
	need.Root(t)
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"); err != nil {
		t.Skipf("cannot mount a small disk: %v", err)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	c := must.Get(Open(dir))
	if _, err := c.Put(bytes.NewReader(make([]byte, 2<<20))); err == nil || !strings.Contains(err.Error(), "disk is full") {
		t.Errorf("got %v", err)
	}
	// The half-written file must have given its room back.
	if got, err := step(t.Context(), c); got != stepResult {
		t.Error(got, err)
	}
}
