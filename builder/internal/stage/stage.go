// Package stage holds a build's files back until all of them are whole, so
// that a build which fails or is killed leaves the previous output as it was.
package stage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/kiln/kiln/manifests"
)

// pendingPrefix marks a file that is not output yet.
const pendingPrefix = ".kiln-pending-"

// Dir is an output folder, locked against other builds.
type Dir struct {
	path  string
	made  bool
	lock  *flock.Flock
	files []pending
}

type pending struct {
	name string
	file *os.File
	// unnamed files vanish with the process, however it ends.
	unnamed bool
}

// Open makes the folder if need be, and waits for any other build into it.
func Open(ctx context.Context, path string) (*Dir, error) {
	_, missing := os.Stat(path)
	if err := os.MkdirAll(path, 0o777); err != nil {
		return nil, manifests.Inputf("making the output folder: %w; give -o a folder that you can write to", err)
	}
	d := &Dir{path: path, made: missing != nil, lock: flock.New(path, flock.SetFlag(os.O_RDONLY))}
	// Some network file systems cannot lock a folder; a lone build is still safe there.
	if _, err := d.lock.TryLockContext(ctx, 50*time.Millisecond); ctx.Err() != nil {
		return nil, cmp.Or(err, ctx.Err())
	}
	left, err := os.ReadDir(path)
	if errors.Is(err, os.ErrNotExist) {
		// The build that this one waited for had made the folder, and failed.
		_ = d.lock.Unlock()
		return Open(ctx, path)
	}
	for _, e := range left {
		if strings.HasPrefix(e.Name(), pendingPrefix) {
			_ = os.Remove(filepath.Join(path, e.Name()))
		}
	}
	return d, nil
}

func (d *Dir) pendingPath(name string) string { return filepath.Join(d.path, pendingPrefix+name) }

// Create returns an empty file that Commit will give the name. The Dir closes it.
func (d *Dir) Create(name string) (*os.File, error) {
	path := filepath.Join(d.path, name)
	if old, err := os.Stat(path); err == nil && old.IsDir() {
		return nil, manifests.Inputf("%s is a folder; move it out of the way", path)
	} else if err == nil && old.Mode().IsRegular() {
		evict(path)
	}
	f, unnamed := createUnnamed(d.path, path)
	if !unnamed {
		var err error
		if f, err = os.OpenFile(d.pendingPath(name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666); err != nil {
			return nil, err
		}
	}
	d.files = append(d.files, pending{name, f, unnamed})
	return f, nil
}

// Commit puts the files in place, in the order they were created. All that can
// fail for want of space is done before the first one moves.
func (d *Dir) Commit(ctx context.Context) error {
	for _, p := range d.files {
		if err := p.file.Sync(); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, p := range d.files {
		if p.unnamed {
			if err := link(p.file, d.pendingPath(p.name)); err != nil {
				return err
			}
		}
		// Freeing a large file is slow. Held open, the old one is freed after the last rename.
		if old, err := os.OpenFile(filepath.Join(d.path, p.name), os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
			defer old.Close()
		}
	}
	for _, p := range d.files {
		if err := os.Rename(d.pendingPath(p.name), filepath.Join(d.path, p.name)); err != nil {
			return err
		}
	}
	return nil
}

// Name returns the name that a file was created with.
func (d *Dir) Name(f *os.File) string {
	return strings.TrimPrefix(filepath.Base(f.Name()), pendingPrefix)
}

// Drop closes the files, and removes those that were not committed.
func (d *Dir) Drop() {
	for _, p := range d.files {
		_ = p.file.Close()
		_ = os.Remove(d.pendingPath(p.name))
	}
	d.files = nil
}

// Close lets go of the folder, and removes it if it is new and empty.
func (d *Dir) Close() {
	d.Drop()
	if d.made {
		_ = os.Remove(d.path)
	}
	_ = d.lock.Unlock()
}

// Explain adds the remedy to an error that says the folder's disk is full.
func (d *Dir) Explain(err error) error {
	var failed *os.PathError
	if (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)) && errors.As(err, &failed) && filepath.Dir(failed.Path) == filepath.Clean(d.path) {
		return fmt.Errorf("%w; free some space or choose another folder with -o (the previous output is as it was)", err)
	}
	return err
}
