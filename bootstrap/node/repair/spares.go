package repair

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

const (
	// SparesDir has the copies below files/, and what they last replaced below damaged/.
	SparesDir = "/var/lib/kiln-spare"
	kilnDir   = "/var/lib/kiln"
	// maxSize is far above any configuration.
	maxSize = 16 << 20
	// writeTime is enough for a program that has just emptied a file to fill it.
	writeTime = 200 * time.Millisecond
)

// kept are patterns of the files and folders in which every text file has a spare copy, and every file as small as a key.
var kept = []string{
	"/etc/kiln", "/etc/kubernetes", "/etc/cni/net.d",
	// Each by its name, since local volumes and NFS exports lie beside them.
	kilnDir + "/node.json", kilnDir + "/resolv.conf", kilnDir + "/metadata-service", kilnDir + "/wireguard-v1.key", kilnDir + "/etcd", kilnDir + "/loaded",
	kilnDir + "/disks.json",
	kubeletDir + "/*.yaml", kubeletDir + "/*.env", kubeletDir + "/pki", kubeletDir + "/image_manager",
}

// passedOver are the names of etcd's data and of work in progress. Hidden names are editors' files.
var passedOver = []string{"member", "snapshot", "tmp", "*.tmp", ".*"}

// Spares are checksummed copies of the node's small files. They follow every edit and deletion, but no damage.
type Spares struct {
	// Root is put before every path, by tests.
	Root string
	Log  Log
	// Checks know more of some files, by path, than their format tells.
	Checks map[string]func([]byte) error

	mu   sync.Mutex
	seen map[string]stamp
}

type stamp struct{ size, modified int64 }

// Glob returns the paths that match a pattern which is known to be valid.
func Glob(pattern string) []string {
	paths, _ := filepath.Glob(pattern)
	return paths
}

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := filepath.Match(pattern, name)
		return ok
	})
}

func isKept(path string) bool {
	for ; len(path) > 1 && !matches(passedOver, filepath.Base(path)); path = filepath.Dir(path) {
		if matches(kept, path) {
			return true
		}
	}
	return false
}

func (s *Spares) copyOf(path string) string { return s.Root + SparesDir + "/files" + path }

func header(text []byte) []byte { return fmt.Appendf(nil, "kiln-spare 1 %x\n", sha256.Sum256(text)) }

// spare is nil if there is no sound copy.
func (s *Spares) spare(path string) []byte {
	stored, _ := os.ReadFile(s.copyOf(path))
	if _, text, _ := bytes.Cut(stored, []byte("\n")); bytes.HasPrefix(stored, header(text)) {
		return text
	}
	return nil
}

// save leaves no copy rather than a stale one.
func (s *Spares) save(path string, text []byte) (err error) {
	if len(text) > 0 && len(text) <= maxSize && (isText(text) || len(text) < block) {
		if err = os.MkdirAll(s.Root+SparesDir, 0o700); err == nil {
			_, err = host.WriteFile(s.copyOf(path), append(header(text), text...), 0o600)
		}
		if err == nil {
			return nil
		}
	}
	if host.Exists(s.copyOf(path)) {
		err = errors.Join(err, host.Remove(s.copyOf(path)))
	}
	return err
}

// Wrote takes a file that Kiln itself has written, whatever it looks like, so that its copy is never behind.
func (s *Spares) Wrote(path string, text []byte) {
	if path = strings.TrimPrefix(path, s.Root); !isKept(path) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.save(path, text) // Refresh tries again, and shows the failure.
}

// read stops early in a file that is no text, which may be a large database.
func (s *Spares) read(path string) ([]byte, error) {
	f, err := os.Open(s.Root + path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	start, err := io.ReadAll(io.LimitReader(f, block))
	if err != nil || bytes.IndexByte(start, 0) >= 0 {
		return start, err
	}
	rest, err := io.ReadAll(io.LimitReader(f, maxSize))
	return append(start, rest...), err
}

// inspect returns a file, its spare copy, and the damage that the file has by comparison.
func (s *Spares) inspect(path string) (now, spare []byte, damage string, err error) {
	if now, err = s.read(path); err != nil {
		return nil, nil, "", err
	}
	if spare = s.spare(path); spare == nil || bytes.Equal(now, spare) {
		return now, spare, "", nil
	}
	if damage = judge(now, spare); damage == "" && s.Checks[path] != nil && s.Checks[path](now) != nil {
		damage = Garbled
	}
	return now, spare, damage, nil
}

// walk visits the regular files at and below root, by their paths without prefix.
func walk(prefix, root string, visit func(path string, info fs.FileInfo) error) error {
	var errs []error
	_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		switch {
		case err == nil && matches(passedOver, info.Name()):
			if info.IsDir() {
				return filepath.SkipDir
			}
		case err == nil && info.Mode().IsRegular():
			err = visit(strings.TrimPrefix(path, prefix), info)
		}
		// Files come and go meanwhile.
		if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		return nil
	})
	return errors.Join(errs...)
}

func (s *Spares) eachCopy(visit func(path string) error) error {
	return walk(s.copyOf(""), s.copyOf(""), func(path string, _ fs.FileInfo) error { return visit(path) })
}

// Refresh copies the files that others have written, and forgets those that they have deleted.
func (s *Spares) Refresh() (err error) {
	seen, present := map[string]stamp{}, map[string]bool{}
	for _, pattern := range kept {
		for _, root := range Glob(s.Root + pattern) {
			err = errors.Join(err, walk(s.Root, root, func(path string, info fs.FileInfo) error {
				now := stamp{info.Size(), info.ModTime().UnixNano()}
				if present[path] = true; s.seen[path] != now {
					if err := s.refresh(path); err != nil {
						return err
					}
				}
				seen[path] = now
				return nil
			}))
		}
	}
	s.seen = seen
	return errors.Join(err, s.eachCopy(func(path string) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if present[path] || host.Exists(s.Root+path) {
			return nil
		}
		return s.save(path, nil)
	}))
}

func (s *Spares) refresh(path string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, _, damage, err := s.inspect(path)
	if err != nil || damage != "" {
		return err
	}
	return s.save(path, now)
}

// Restore puts back the copies of damaged files. A file that is missing was deleted on purpose.
func (s *Spares) Restore() error {
	return s.eachCopy(func(path string) error {
		_, spare, damage, err := s.inspect(path)
		if err == nil && spare == nil {
			return s.Log.Discard(s.copyOf(path), Garbled)
		}
		if damage == "" {
			return err
		}
		time.Sleep(writeTime)
		now, spare, damage, err := s.inspect(path)
		if damage == "" {
			return err
		}
		action := "its spare copy is back in place"
		if aside := SparesDir + "/damaged" + path; len(now) > 0 {
			// It may be an edit with a mistake in it. A full disk must not stop the repair.
			if _, err := host.WriteFile(s.Root+aside, now, 0o600); err == nil {
				action += ", and what it held is in " + aside
			}
		}
		// In place, so that it keeps its owner, its mode and the containers that have it mounted.
		if err := errors.Join(os.WriteFile(s.Root+path, spare, 0o600), host.Flush(s.Root+path)); err != nil {
			return err
		}
		s.Log.Note(path, damage, action)
		return nil
	})
}
