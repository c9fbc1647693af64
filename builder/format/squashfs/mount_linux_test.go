package squashfs

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/need"
)

func TestLinuxMountsIt(t *testing.T) {
	need.Root(t)
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		t.Skip("needs loop devices")
	}
	entries, root := sample(), t.TempDir()
	name, err := write(t, entries, nil)
	if err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command(need.Tool(t, "mount"), "-t", "squashfs", "-o", "loop,ro", name, root).CombinedOutput(); err != nil {
		t.Fatalf("mount: %v\n%s", err, out)
	}
	t.Cleanup(func() { _ = unix.Unmount(root, unix.MNT_DETACH) })

	stat := func(path string) (st unix.Stat_t) {
		if err := unix.Lstat(root+path, &st); err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		return st
	}
	types := map[tree.Kind]uint32{
		tree.File: unix.S_IFREG, tree.Dir: unix.S_IFDIR, tree.Symlink: unix.S_IFLNK,
		tree.CharDevice: unix.S_IFCHR, tree.BlockDevice: unix.S_IFBLK, tree.FIFO: unix.S_IFIFO,
	}
	for _, e := range entries {
		st := stat(e.Path)
		if e.Kind == tree.Hardlink {
			if st.Ino != stat(e.Target).Ino || st.Nlink != 3 {
				t.Errorf("%s is not one of three names of %s", e.Path, e.Target)
			}
			continue
		}
		if st.Mode != types[e.Kind]|e.Mode || st.Uid != e.UID || st.Gid != e.GID || st.Rdev != unix.Mkdev(e.Major, e.Minor) || st.Mtim.Sec != stamp.Unix() {
			t.Errorf("%s: %+v", e.Path, st)
		}
		if target, _ := os.Readlink(root + e.Path); target != e.Target {
			t.Errorf("%s points to %q", e.Path, target)
		}
		if e.Kind == tree.File {
			want, _ := e.Content.ReadAll()
			if got, err := os.ReadFile(root + e.Path); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%s differs (%v)", e.Path, err)
			}
		}
	}
	if links := stat("/").Nlink; links != 7 {
		t.Errorf("the root, with five directories, has %d links", links)
	}
	listed := 0
	err = filepath.WalkDir(root, func(_ string, _ fs.DirEntry, err error) error { listed++; return err })
	if err != nil || listed != len(entries) {
		t.Errorf("listed %d of %d entries (%v)", listed, len(entries), err)
	}
}
