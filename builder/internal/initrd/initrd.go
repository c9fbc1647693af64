// Package initrd makes the initial RAM disk: kiln-boot as /init, and the kernel
// modules with which it can reach the root and the state.
package initrd

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"

	"github.com/klauspost/compress/zstd"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

const initPath = "/usr/bin/kiln-boot"

// Build returns the compressed initrd for a root whose modules kmod has indexed.
// It serves the installer too. extra names the manifest's own drivers.
func Build(ctx context.Context, root *tree.Tree, c *cache.Cache, extra ...string) (tree.Content, error) {
	entries, err := contents(root, extra...)
	if err != nil {
		return tree.Content{}, fmt.Errorf("making the initrd: %w", err)
	}
	return store(ctx, c, entries)
}

func store(ctx context.Context, c *cache.Cache, entries []tree.Entry) (tree.Content, error) {
	key := sha256.New()
	// Another release of the encoder may give other bytes, and a warm cache must give what a cold one would.
	fmt.Fprintln(key, cache.ModuleVersion("github.com/klauspost/compress"))
	for _, e := range entries {
		fmt.Fprintf(key, "%q %x\n", e.Path, e.Content.SHA256)
	}
	return c.Blob(ctx, fmt.Sprintf("initrd 1 %x", key.Sum(nil)), func(w io.Writer) error { return Write(w, entries) })
}

// Write writes entries, parents first, as an initrd. The kernel unpacks any number of them, joined.
func Write(w io.Writer, entries []tree.Entry) error {
	z, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	return errors.Join(writeCpio(z, entries), z.Close())
}

func contents(root *tree.Tree, extra ...string) ([]tree.Entry, error) {
	program, ok := root.Follow(initPath)
	if !ok {
		return nil, fmt.Errorf("the root has no %s", initPath)
	}
	modules, err := readCatalogue(root)
	if err != nil {
		return nil, err
	}
	extra = modules.resolve(extra)
	drivers, err := modules.choose(extra)
	if err != nil {
		return nil, err
	}
	firmware, err := modules.firmware(root, modules.gather(extra))
	if err != nil {
		return nil, err
	}
	return modules.lay(osimage.DriversPath, drivers, append(firmware,
		tree.Entry{Path: "/init", Mode: 0o755, Content: program.Content},
		// The kernel opens it as /init's standard streams.
		tree.Entry{Path: "/dev/console", Kind: tree.CharDevice, Mode: 0o600, Major: 5, Minor: 1})...)
}

// lay returns drivers, their list and further entries, parents first.
func (c catalogue) lay(list string, drivers []osimage.Driver, entries ...tree.Entry) ([]tree.Entry, error) {
	index, err := json.Marshal(drivers)
	if err != nil {
		return nil, err
	}
	entries = append(entries, tree.Entry{Path: list, Mode: 0o644, Content: tree.Bytes(index)})
	for _, d := range drivers {
		name := path.Join(path.Dir(osimage.DriversPath), d.Name+".ko")
		entries = append(entries, tree.Entry{Path: name, Mode: 0o644, Content: c.byName[d.Name].content})
	}
	t := tree.New()
	err = t.Add(entries...)
	return t.Entries(), err
}
