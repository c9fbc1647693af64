package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Erase deletes what is below the roots, but for the spared paths. It never
// enters a mount, which may be a volume that belongs to another machine.
func Erase(roots, spared []string) error {
	var errs []error
	for _, root := range roots {
		entries, err := os.ReadDir(root)
		if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		for _, e := range entries {
			errs = append(errs, erase(filepath.Join(root, e.Name()), spared))
		}
	}
	return errors.Join(errs...)
}

func erase(path string, spared []string) error {
	if slices.Contains(spared, path) {
		return nil
	}
	// Not syncing spares a wait for a network file system whose server is gone.
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &st)
	switch {
	// The last two are mounts whose daemon or server has stopped.
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTCONN), errors.Is(err, unix.ESTALE):
		return nil
	case err != nil:
		return &os.PathError{Op: "statx", Path: path, Err: err}
	case st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0:
		return nil
	case st.Mode&unix.S_IFMT == unix.S_IFDIR:
		if err := Erase([]string{path}, spared); err != nil {
			return err
		}
	}
	if err := os.Remove(path); !errors.Is(err, unix.ENOTEMPTY) && !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}
