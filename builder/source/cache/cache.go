// Package cache keeps downloads and the results of build steps on disk.
//
// Everything is written under a temporary name and renamed, so a killed build
// leaves nothing half done, and everything is checked as it is read, so there
// is no need to sync: what a power cut spoils is dropped and made again.
package cache

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// ErrDamaged is the error for an entry that does not match its digest. The
// entry is gone by then, so the step that made it will run again: see Mend.
var ErrDamaged = errors.New("damaged cache entry")

// Cache is safe for use by many goroutines and processes at once.
type Cache struct{ dir string }

// Open makes the folder if need be.
func Open(dir string) (*Cache, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	// The layout's version is in the path, so releases that differ in it can share a folder.
	c := &Cache{dir: filepath.Join(dir, "v1")}
	for _, sub := range []string{"blobs", "memos", "locks", "tmp"} {
		if err := os.MkdirAll(filepath.Join(c.dir, sub), 0o755); err != nil {
			return nil, fmt.Errorf("opening the cache (KILN_CACHE chooses another folder): %w", err)
		}
	}
	c.sweep()
	return c, nil
}

// sweep removes what killed builds left, once no running one can still want it.
func (c *Cache) sweep() {
	lock := c.useLock()
	defer lock.Close()
	tmp := filepath.Join(c.dir, "tmp")
	left, _ := ownEntries(tmp)
	for _, e := range left {
		if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > 48*time.Hour {
			// Age alone proves nothing: a build may have slept over a weekend.
			if free, _ := lock.TryLock(); !free {
				return
			}
			_ = os.RemoveAll(filepath.Join(tmp, e.Name()))
		}
	}
}

// TempDir makes a folder on the cache's filesystem, for the caller to remove.
func (c *Cache) TempDir() (string, error) { return os.MkdirTemp(filepath.Join(c.dir, "tmp"), "") }

// Partial names a file for unfinished work that a later build can resume.
// Hold the key's lock while using it.
func (c *Cache) Partial(key string) string { return c.keyPath("tmp", key) }

// Lock waits until no other goroutine or process holds the key. The kernel
// frees the locks of a process that dies.
func (c *Cache) Lock(ctx context.Context, key string) (unlock func(), err error) {
	lock := flock.New(c.keyPath("locks", key), flock.SetPermissions(0o644))
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return nil, fmt.Errorf("waiting for the cache's lock on %s: %w", key, err)
	}
	return func() { _ = lock.Unlock() }, nil
}

func (c *Cache) keyPath(kind, key string) string {
	sum := sha256.Sum256([]byte(key))
	return filepath.Join(c.dir, kind, hex.EncodeToString(sum[:]))
}

// Mend runs a build until it meets no damaged entry. Each run that meets one
// drops it. It gives up when the same entry is damaged twice, which points at
// the disk.
func Mend(build func() error) error {
	seen := map[string]bool{}
	for {
		err := build()
		damage, ok := errors.AsType[*damageError](err)
		if !ok {
			return err
		}
		if seen[damage.file] {
			return fmt.Errorf("%w, again after it was made afresh: check the disk, or choose another folder with KILN_CACHE", err)
		}
		seen[damage.file] = true
	}
}

type damageError struct{ file string }

func (e *damageError) Error() string { return fmt.Sprintf("%v %s", ErrDamaged, e.file) }
func (e *damageError) Unwrap() error { return ErrDamaged }
