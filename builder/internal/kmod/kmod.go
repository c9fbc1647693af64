// Package kmod does for a tree what depmod does for a running system.
package kmod

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

// The kernel's own lists, which the indexes are made from.
const (
	orderFile       = "modules.order"
	builtinFile     = "modules.builtin"
	builtinInfoFile = "modules.builtin.modinfo"
)

// Folders returns the folder of each kernel's modules.
func Folders(t *tree.Tree) []string {
	var dirs []string
	for _, e := range t.Glob("/usr/lib/modules/*/" + orderFile) {
		dirs = append(dirs, path.Dir(e.Path))
	}
	return dirs
}

// Index decompresses every kernel's modules, which the root's own compression
// reads faster, and adds modules.dep and the other files that modprobe needs.
func Index(ctx context.Context, t *tree.Tree, c *cache.Cache) error {
	for _, dir := range Folders(t) {
		var modules []tree.Entry
		lists := map[string]tree.Content{}
		key := sha256.New()
		for _, e := range t.Under(dir) {
			switch name := strings.TrimPrefix(e.Path, dir+"/"); {
			case e.Kind != tree.File && e.Kind != tree.Hardlink:
				continue
			case name == orderFile || name == builtinFile || name == builtinInfoFile:
				lists[name] = e.Content
			case strings.HasSuffix(plainName(name), ".ko"):
				modules = append(modules, e)
			default:
				continue
			}
			fmt.Fprintf(key, "%q %q %x\n", e.Path, e.Origin, e.Content.SHA256)
		}
		entries, err := c.Entries(ctx, fmt.Sprintf("kmod 1 %x", key.Sum(nil)), func(store tree.Store) ([]tree.Entry, error) {
			return index(ctx, dir, modules, lists, store)
		})
		if err != nil {
			return fmt.Errorf("indexing %s: %w", dir, err)
		}
		for _, e := range modules {
			t.Remove(e.Path)
		}
		for _, e := range entries {
			if err := t.Replace(e); err != nil {
				return err
			}
		}
	}
	return nil
}

func index(ctx context.Context, dir string, files []tree.Entry, lists map[string]tree.Content, store tree.Store) ([]tree.Entry, error) {
	entries, modules := make([]tree.Entry, len(files)), make([]*module, len(files))
	group, ctx := errgroup.WithContext(ctx)
	// Each worker holds a whole module, and the largest are over 20 MiB.
	group.SetLimit(min(runtime.GOMAXPROCS(0), 4))
	for i, e := range files {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			entries[i] = tree.Entry{Path: plainName(e.Path), Mode: 0o644, Origin: e.Origin}
			data, err := decompress(e)
			if err == nil {
				modules[i], err = readModule(strings.TrimPrefix(entries[i].Path, dir+"/"), data)
			}
			if err != nil {
				return fmt.Errorf("the kernel module %s from %s: %w", e.Path, e.Origin, err)
			}
			entries[i].Content, err = store(bytes.NewReader(data))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}

	text := map[string]string{}
	for name, content := range lists {
		b, err := content.ReadAll()
		if err != nil {
			return nil, err
		}
		text[name] = string(b)
	}
	modules, err := link(arrange(modules, strings.Fields(text[orderFile])))
	if err != nil {
		return nil, err
	}
	for _, f := range append(moduleFiles(modules), builtinFiles(text[builtinFile], text[builtinInfoFile])...) {
		entries = append(entries, tree.Entry{Path: path.Join(dir, f.name), Mode: 0o644, Content: tree.Bytes(f.data), Origin: "depmod"})
	}
	return entries, nil
}
