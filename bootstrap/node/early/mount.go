package early

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/node/repair"
)

// stateMount is where the state is mounted when furnish starts.
const stateMount = "/var/lib/kiln-state"

// furnish makes the read-only tree at root a system that can run: it mounts
// /run and /tmp, and the state's folders over their places. image names the tree.
func furnish(root, image string) error {
	at := func(path string) string { return filepath.Join(root, path) }
	for _, fs := range []struct{ path, options string }{
		{"/run", "mode=0755,size=20%,nr_inodes=800k"},
		{"/tmp", "mode=1777,size=50%,nr_inodes=1m"},
	} {
		mounted, err := isMountPoint(at(fs.path))
		if err == nil && !mounted {
			err = mount("tmpfs", at(fs.path), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, fs.options)
		}
		if err != nil {
			return err
		}
	}

	// A mount left hidden under /var could not be unmounted at shutdown.
	state := at("/run/kiln-state")
	if err := os.MkdirAll(state, 0o700); err != nil {
		return err
	}
	if err := mount(at(stateMount), state, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := unmount(at(stateMount)); err != nil {
		return err
	}
	if err := mendVersion(filepath.Join(state, versionFile), repair.Log(at(string(repair.Repairs)))); err != nil {
		return fmt.Errorf("preparing the state: %w", err)
	}
	if err := refreshState(state, root, image); err != nil {
		return fmt.Errorf("preparing the state: %w", err)
	}
	if err := prepareState(state, root); err != nil {
		return fmt.Errorf("preparing the state: %w", err)
	}
	for _, dir := range stateFolders {
		if err := mount(filepath.Join(state, dir), at(dir), "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	// The features that are off would tie the upper layer to one image's inodes.
	layers := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,index=off,metacopy=off,xino=off",
		at("/etc"), filepath.Join(state, etcUpper), filepath.Join(state, etcWork))
	if err := mount("overlay", at("/etc"), "overlay", 0, layers); err != nil {
		return fmt.Errorf("%w (the state must be on a file system that overlayfs can write to, such as ext4)", err)
	}
	if err := unmount(state); err != nil {
		return err
	}
	return os.Remove(state)
}

func mount(source, target, fs string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, fs, flags, options); err != nil {
		return fmt.Errorf("mounting %s at %s: %w", cmp.Or(source, target), target, err)
	}
	return nil
}

func unmount(target string) error {
	if err := unix.Unmount(target, unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmounting %s: %w", target, err)
	}
	return nil
}

func isMountPoint(path string) (bool, error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, 0, &st); err != nil {
		return false, &os.PathError{Op: "statx", Path: path, Err: err}
	}
	return st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0, nil
}
