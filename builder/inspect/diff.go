package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/format/squashfs"
	"github.com/kiln/kiln/builder/internal/ordered"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// Difference is what changed from one image to another.
type Difference struct {
	Components []Change     `json:"components"`
	Files      []FileChange `json:"files"`
}

// Change is a part that was added (From is empty), removed (To is empty) or changed.
type Change struct {
	// Kind is boot, component, image or package.
	Kind string `json:"kind"`
	Name string `json:"name"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// FileChange is a path that was added (From is nil), removed (To is nil) or changed.
type FileChange struct {
	Path string `json:"path"`
	From *File  `json:"from,omitempty"`
	To   *File  `json:"to,omitempty"`
	// Content says that both are regular files, with different bytes.
	Content bool `json:"content,omitempty"`
}

// Diff compares two images, whatever their formats. If either is a root alone, only
// the roots are compared.
func Diff(ctx context.Context, a, b *Image) (Difference, error) {
	d := Difference{Components: []Change{}, Files: []FileChange{}}
	compare := func(kind string, from, to map[string]string) {
		for _, name := range keys(from, to) {
			if from[name] != to[name] {
				d.Components = append(d.Components, Change{kind, name, from[name], to[name]})
			}
		}
	}
	disks := a.Report.Disk != nil && b.Report.Disk != nil
	compare("boot", a.bootFacts(disks), b.bootFacts(disks))
	compare("component", a.Report.Components, b.Report.Components)
	compare("image", a.imageDigests(), b.imageDigests())
	compare("package", a.Report.Packages, b.Report.Packages)
	if disks && a.Report.Disk.RootHash == b.Report.Disk.RootHash {
		return d, nil
	}

	shared, err := sharedBytes(ctx, a, b)
	if err != nil {
		return d, err
	}
	from, to := a.entries(), b.entries()
	err = ordered.Map(ctx, slices.Values(keys(from, to)), func(path string) (FileChange, error) {
		return compareFiles(ctx, path, from[path], to[path], shared)
	}, func(c FileChange) error {
		if c.Content || c.From == nil || c.To == nil || *c.From != *c.To {
			d.Files = append(d.Files, c)
		}
		return nil
	})
	if err != nil {
		return d, cmp.Or(a.chunks.failure(), b.chunks.failure(), err)
	}
	return d, nil
}

func keys[V any](a, b map[string]V) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))))
}

func (im *Image) bootFacts(withDisk bool) map[string]string {
	facts := map[string]string{"architecture": im.Report.Arch}
	if d := im.Report.Disk; withDisk {
		maps.Copy(facts, im.boot)
		facts["root hash"], facts["slot"] = d.RootHash, fmt.Sprint(d.Slot)
		facts["arguments"] = strings.Join(slices.DeleteFunc(strings.Fields(d.Cmdline), func(w string) bool { return strings.HasPrefix(w, "kiln.") }), " ")
		if d.SignedBy != nil {
			facts["signer"] = d.SignedBy.Subject + " sha256:" + d.SignedBy.SHA256
		}
	}
	return facts
}

func (im *Image) imageDigests() map[string]string {
	digests := map[string]string{}
	for _, image := range im.Report.Images {
		digests[image.Ref] = image.Digest
	}
	return digests
}

func (im *Image) entries() map[string]*tree.Entry {
	entries := map[string]*tree.Entry{}
	for _, e := range im.root.Entries() {
		entries[e.Path] = &e
	}
	return entries
}

func compareFiles(ctx context.Context, path string, from, to *tree.Entry, shared func(atA, atB, size int64) bool) (FileChange, error) {
	c := FileChange{Path: path}
	if from != nil {
		c.From = new(describe(*from))
	}
	if to != nil {
		c.To = new(describe(*to))
	}
	if from == nil || to == nil || from.Kind != tree.File || to.Kind != tree.File {
		return c, nil
	}
	same, err := squashfs.Equal(ctx, from.Content, to.Content, shared)
	if err != nil && ctx.Err() == nil {
		err = manifests.Inputf("reading %q: %w", path, err)
	}
	c.Content = !same
	return c, err
}
