// Package images puts container images on a lab's nodes, and keeps them for the nodes that come later.
package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

const indexFile = "index.json"

// Store is a folder with the archives that were loaded.
type Store struct {
	Dir string
	// Import puts an archive's images on a node.
	Import func(ctx context.Context, node, archive string) error
}

// archive is an entry of the index, which has the oldest first.
type archive struct {
	File   string   `json:"file"`
	Images []string `json:"images"`
	// Nodes have it.
	Nodes []string `json:"nodes"`
}

// Load gives the nodes the archive that write makes, and returns the names of its images, as write does.
// An archive that no node takes is not kept.
func (s Store) Load(ctx context.Context, nodes []string, write func(io.Writer) ([]string, error)) (names []string, err error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	err = s.update(ctx, func(was []archive) ([]archive, error) {
		f, err := os.CreateTemp(s.Dir, "*.tar")
		if err != nil {
			return was, err
		}
		names, err = write(f)
		if err := errors.Join(err, f.Close()); err != nil {
			return was, err
		}
		now := slices.DeleteFunc(slices.Clone(was), func(old archive) bool {
			return !slices.ContainsFunc(old.Images, func(name string) bool { return !slices.Contains(names, name) })
		})
		now = append(now, archive{File: filepath.Base(f.Name()), Images: names})
		if err = s.deliver(ctx, now, nodes); len(now[len(now)-1].Nodes) == 0 {
			return was, err
		}
		return now, err
	})
	return names, err
}

// CatchUp gives the nodes what was loaded without them.
func (s Store) CatchUp(ctx context.Context, nodes []string) error {
	return s.update(ctx, func(archives []archive) ([]archive, error) { return archives, s.deliver(ctx, archives, nodes) })
}

// deliver keeps to the order on each node, so that the latest image of a name wins.
func (s Store) deliver(ctx context.Context, archives []archive, nodes []string) error {
	errs := make([]error, len(nodes))
	for i := range archives {
		a := &archives[i]
		took := make([]bool, len(nodes))
		var running sync.WaitGroup
		for j, node := range nodes {
			if errs[j] == nil && !slices.Contains(a.Nodes, node) {
				running.Go(func() {
					if err := s.Import(ctx, node, filepath.Join(s.Dir, a.File)); err != nil {
						errs[j] = fmt.Errorf("loading %s on %s: %w", a.Images[0], node, err)
					}
					took[j] = errs[j] == nil
				})
			}
		}
		running.Wait()
		for j, node := range nodes {
			if took[j] {
				a.Nodes = append(a.Nodes, node)
			}
		}
	}
	return errors.Join(errs...)
}

// update stores the list that change returns, even with an error, and deletes the archives that are not in it.
func (s Store) update(ctx context.Context, change func([]archive) ([]archive, error)) error {
	lock := flock.New(filepath.Join(s.Dir, "lock"))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	path := filepath.Join(s.Dir, indexFile)
	var archives []archive
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &archives)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("reading %s: %w; delete it, and load the images again", path, err)
	}
	archives, failure := change(archives)
	if data, err = json.Marshal(archives); err == nil {
		err = renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(s.Dir))
	}
	if err != nil {
		return errors.Join(failure, err)
	}
	files, err := fs.Glob(os.DirFS(s.Dir), "*.tar")
	for _, file := range files {
		if !slices.ContainsFunc(archives, func(a archive) bool { return a.File == file }) {
			err = errors.Join(err, os.Remove(filepath.Join(s.Dir, file)))
		}
	}
	return errors.Join(failure, err)
}
