package cache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
)

// Entry is a file or a folder that is kept or removed as a whole.
type Entry struct {
	// Part is the name of one of the Parts.
	Part  string
	Bytes int64
	// Used is right to within an hour.
	Used time.Time
	path string
}

// Part is one kind of entry.
type Part struct {
	Name, Holds string
	folders     []string
}

// Parts are all that a prune looks at, since the folder may also hold files of the user's.
func Parts() []Part {
	return []Part{
		{"blobs", "downloads, compiled programs, compressed blocks", []string{"v1/blobs"}},
		{"records", "which step gave which blobs", []string{"v1/memos", "v1/locks"}},
		{"unfinished", "cut downloads, and the work of running or killed builds", []string{"v1/tmp"}},
		{"lab", "cloud-init's bytecode, for container labs", []string{"lab-bytecode"}},
		{"go", "Go's caches, for a user who has none", []string{"v1/go"}},
		{"ci", "the releases of Kiln that pipelines have installed", []string{"v1/ci"}},
	}
}

// markUsed keeps an entry from being pruned as unused. A warm build writes nothing.
func markUsed(path string, info fs.FileInfo) {
	if time.Since(info.ModTime()) > time.Hour {
		_ = os.Chtimes(path, time.Time{}, time.Now())
	}
}

func (c *Cache) useLock() *flock.Flock {
	return flock.New(filepath.Join(c.dir, "in-use"), flock.SetPermissions(0o644))
}

// Hold keeps prunes away until the context ends, and first waits for one that is under way.
func (c *Cache) Hold(ctx context.Context) error {
	lock := c.useLock()
	// A cache that is read-only or has no locks cannot be pruned either.
	if _, err := lock.TryRLockContext(ctx, 20*time.Millisecond); err == nil {
		context.AfterFunc(ctx, func() { _ = lock.Unlock() })
	}
	return ctx.Err()
}

// Survey lists the cache in a folder, longest unused first. It changes nothing, and follows no link.
func Survey(dir string) (entries []Entry, err error) {
	for _, part := range Parts() {
		for _, folder := range part.folders {
			children, err := ownEntries(filepath.Join(dir, folder))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
			for _, child := range children {
				entries = append(entries, measure(part.Name, filepath.Join(dir, folder, child.Name())))
			}
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Used.Compare(b.Used) })
	return entries, nil
}

// ownEntries lists a folder, unless it is a link: what that leads to may be anybody's.
func ownEntries(folder string) ([]fs.DirEntry, error) {
	if info, err := os.Lstat(folder); err != nil || info.Mode()&fs.ModeSymlink != 0 {
		return nil, err
	}
	return os.ReadDir(folder)
}

// measure passes over what a running build renames away meanwhile.
func measure(part, path string) Entry {
	e := Entry{Part: part, path: path}
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, _ error) error {
		if info != nil && info.Mode().IsRegular() {
			e.Bytes += info.Size()
		}
		if info != nil && info.ModTime().After(e.Used) {
			e.Used = info.ModTime()
		}
		return nil
	})
	return e
}

// Policy says what a prune removes.
type Policy struct {
	// Before is the time of last use up to which every entry goes.
	Before time.Time
	// MaxBytes has further entries go, longest unused first, until the rest fits.
	MaxBytes int64
}

// Split divides what Survey gave.
func (p Policy) Split(entries []Entry) (gone, kept []Entry) {
	var left int64
	for _, e := range entries {
		left += e.Bytes
	}
	n := 0
	for ; n < len(entries) && (left > p.MaxBytes || entries[n].Used.Before(p.Before)); n++ {
		left -= entries[n].Bytes
	}
	return entries[:n], entries[n:]
}

// Prune removes entries once nothing holds the cache. If it has to wait for that, it calls waiting.
func (c *Cache) Prune(ctx context.Context, p Policy, waiting func()) (gone, kept []Entry, err error) {
	lock := c.useLock()
	free, err := lock.TryLock()
	if err == nil && !free {
		waiting()
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("locking the cache: %w", err)
	}
	defer lock.Close()
	entries, err := Survey(filepath.Dir(c.dir))
	if err != nil {
		return nil, nil, err
	}
	gone, kept = p.Split(entries)
	for _, e := range gone {
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		if err := c.remove(e); err != nil {
			return nil, nil, fmt.Errorf("%w; prune as the user who made it, which for a container lab is root", err)
		}
	}
	return gone, kept, nil
}

func (c *Cache) remove(e Entry) error {
	if e.Part != "go" {
		return os.RemoveAll(e.path)
	}
	// The go command would trust a module that is half gone.
	aside, err := c.TempDir()
	if err != nil {
		return err
	}
	return errors.Join(os.Rename(e.path, filepath.Join(aside, "gone")), os.RemoveAll(aside))
}
