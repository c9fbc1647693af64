package early

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// seeder adds files to the state. Each is made in a staging folder and renamed
// into place, so that a name which exists is whole.
type seeder struct{ staging string }

func newSeeder(staging string) (seeder, error) {
	if err := os.RemoveAll(staging); err != nil {
		return seeder{}, err
	}
	return seeder{staging}, os.Mkdir(staging, 0o700)
}

// add calls create with a path in the staging folder, unless to exists.
func (s seeder) add(to string, create func(path string) error) error {
	if _, err := os.Lstat(to); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	next := filepath.Join(s.staging, "next")
	if err := create(next); err != nil {
		return err
	}
	return os.Rename(next, to)
}

// addFile also flushes the name: a machine id that has been used must not be lost.
func (s seeder) addFile(to, text string, mode fs.FileMode) error {
	err := s.add(to, func(path string) error {
		return errors.Join(writeSynced(path, strings.NewReader(text)), os.Chmod(path, mode))
	})
	if err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// addMissing copies what from has and to lacks. It follows no link of the state's.
func (s seeder) addMissing(from, to string) error {
	info, err := os.Lstat(from)
	if err != nil || info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
		return err // Devices and pipes are for systemd-tmpfiles to make.
	}
	if err := s.add(to, func(path string) error { return copyNode(from, path, info) }); err != nil {
		return err
	}
	if have, err := os.Lstat(to); err != nil || !have.IsDir() || !info.IsDir() {
		return err
	}
	children, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, child := range children {
		if err := s.addMissing(filepath.Join(from, child.Name()), filepath.Join(to, child.Name())); err != nil {
			return err
		}
	}
	return nil
}

// copyNode copies a file, a link, or a folder without what is in it.
func copyNode(from, to string, info fs.FileInfo) error {
	owner := info.Sys().(*syscall.Stat_t)
	chown := func() error { return os.Lchown(to, int(owner.Uid), int(owner.Gid)) }
	var err error
	switch {
	case info.IsDir():
		err = os.Mkdir(to, 0o700)
	case info.Mode().IsRegular():
		err = copyFile(from, to)
	default:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return errors.Join(os.Symlink(target, to), chown())
	}
	if err != nil {
		return err
	}
	// In this order, because chown clears the setuid and setgid bits.
	return errors.Join(chown(), os.Chmod(to, info.Mode()))
}

func copyFile(from, to string) error {
	f, err := os.Open(from)
	if err != nil {
		return err
	}
	defer f.Close()
	return writeSynced(to, f)
}

func writeSynced(path string, content io.Reader) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Sync(), f.Close())
}
