package registry

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/internal/unpack"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/layers/tree"
)

// Files returns what a container of the image would see, parents first.
func (c *Client) Files(ctx context.Context, ref string, digest lock.Digest, arch string) ([]tree.Entry, error) {
	return c.Download.Cache.Entries(ctx, fmt.Sprintln("image files 1", ref, digest, arch), func(store tree.Store) ([]tree.Entry, error) {
		p, err := c.Pull(ctx, ref, digest, arch)
		if err != nil {
			return nil, err
		}
		files := map[string]tree.Entry{}
		for _, layer := range p.layers {
			entries, err := unpack.Tar(layer, ref, store)
			if err != nil {
				return nil, err
			}
			apply(files, entries)
		}
		return slices.SortedFunc(maps.Values(files), func(a, b tree.Entry) int { return strings.Compare(a.Path, b.Path) }), nil
	})
}

// apply lays one layer over the files. Its whiteouts hide only what is below it.
func apply(files map[string]tree.Entry, layer []tree.Entry) {
	emptied := map[string]bool{}
	var added []tree.Entry
	for _, e := range layer {
		dir, base := path.Dir(e.Path), path.Base(e.Path)
		if hidden, ok := strings.CutPrefix(base, ".wh."); hidden == ".wh..opq" {
			emptied[dir] = true
		} else if ok {
			delete(files, path.Join(dir, hidden))
			emptied[path.Join(dir, hidden)] = true
		} else {
			emptied[e.Path] = emptied[e.Path] || e.Kind != tree.Dir
			added = append(added, e)
		}
	}
	maps.DeleteFunc(files, func(name string, _ tree.Entry) bool {
		for name != "/" {
			if name = path.Dir(name); emptied[name] {
				return true
			}
		}
		return false
	})
	for _, e := range added {
		if e.Kind == tree.Hardlink {
			// A later layer may take away the file that it shares.
			e.Kind, e.Target = tree.File, ""
		}
		files[e.Path] = e
	}
}
