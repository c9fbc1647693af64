package bundle

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/internal/stage"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/manifests"
)

// Item is an Entry to write. Its digest is that of Root.
type Item struct {
	Entry
	Root   oci.Document
	Source oci.Source
}

// Contents are all that decides a bundle's bytes. Their order does not.
type Contents struct {
	Items []Item
	// Since, if not nil, is a bundle whose blobs are left out.
	Since *File
	// Key, if not nil, seals the bundle.
	Key *cosign.PrivateKey
}

// plan is a bundle before it is written.
type plan struct {
	// small holds the index and the manifests, which are never left out.
	small   oci.Set
	members map[digest.Digest]member
	index   v1.Index
	// carried are the blobs to copy, for each item.
	carried [][]v1.Descriptor
}

// Write replaces the file at path, in one step.
func Write(ctx context.Context, path string, c Contents, t *oci.Transfer) error {
	order := []Kind{Container, Inputs, Signature, Image}
	c.Items = slices.Clone(c.Items)
	for i := range c.Items {
		c.Items[i].Digest = c.Items[i].Root.Digest()
	}
	slices.SortFunc(c.Items, func(a, b Item) int {
		return cmp.Or(slices.Index(order, a.Kind)-slices.Index(order, b.Kind), strings.Compare(a.Name(), b.Name()))
	})
	c.Items = slices.CompactFunc(c.Items, func(a, b Item) bool { return a.Name() == b.Name() && a.Digest == b.Digest })
	p, err := newPlan(ctx, c)
	if err != nil {
		return err
	}
	members, err := p.finish(c.Key)
	if err != nil {
		return err
	}
	dir, err := stage.Open(ctx, filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	file, err := dir.Create(filepath.Base(path))
	if err == nil {
		err = p.write(ctx, file, members, c.Items, t)
	}
	if err == nil {
		err = dir.Commit(ctx)
	}
	if errors.Is(err, syscall.EFBIG) {
		return fmt.Errorf("%w; FAT32 holds no file of 4 GiB, so format the disk as exFAT or ext4", err)
	}
	return dir.Explain(err)
}

func newPlan(ctx context.Context, c Contents) (*plan, error) {
	p := &plan{members: map[digest.Digest]member{}, index: v1.Index{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageIndex,
		Annotations: map[string]string{versionKey: strconv.Itoa(version)},
	}}
	had := map[digest.Digest][]string{}
	if c.Since != nil {
		p.index.Annotations[baseKey] = c.Since.ID.String()
		for _, e := range c.Since.Entries {
			_, blobs, err := c.Since.walk(ctx, e)
			if err != nil {
				return nil, err
			}
			for _, d := range blobs {
				had[d.Digest] = append(had[d.Digest], e.Repository)
			}
		}
	}
	for i, item := range c.Items {
		if i > 0 && item.Name() == c.Items[i-1].Name() {
			return nil, manifests.Inputf("two different images would both be %s; name one of them by its digest alone", item.Name())
		}
		if err := p.add(ctx, item, had); err != nil {
			return nil, fmt.Errorf("%s: %w", item.Name(), err)
		}
	}
	return p, nil
}

// add leaves out the blobs that the base had, which are listed with their repositories.
func (p *plan) add(ctx context.Context, item Item, had map[digest.Digest][]string) error {
	docs, blobs, err := oci.Walk(ctx, item.Source, item.Root)
	if err != nil {
		return err
	}
	for _, doc := range docs {
		p.place(p.small.AddBlob(doc.MediaType, doc.Data), "")
	}
	var carried []v1.Descriptor
	borrows := map[string]bool{}
	for _, d := range blobs {
		if holders := had[d.Digest]; len(holders) > 0 {
			if !slices.Contains(holders, item.Repository) {
				borrows[holders[0]] = true
			}
			continue
		}
		if _, placed := p.members[d.Digest]; !placed {
			carried = append(carried, d)
		}
		p.place(d, nameOf(item.Kind, d))
	}
	d := item.Root.Descriptor()
	d.Annotations = map[string]string{
		v1.AnnotationRefName: item.Name(), kindKey: string(item.Kind), originKey: item.Origin,
		borrowsKey: strings.Join(slices.Sorted(maps.Keys(borrows)), " "),
	}
	maps.DeleteFunc(d.Annotations, func(_, value string) bool { return value == "" })
	p.index.Manifests, p.carried = append(p.index.Manifests, d), append(p.carried, carried)
	return nil
}

func (p *plan) place(d v1.Descriptor, name string) {
	p.members[d.Digest] = member{name: cmp.Or(name, p.members[d.Digest].name, blobName(d.Digest)), digest: d.Digest, size: d.Size}
}

// finish adds the index, and returns the members in their order: what tar is asked for comes early.
func (p *plan) finish(key *cosign.PrivateKey) ([]member, error) {
	if key != nil {
		p.index.Annotations[cosign.SealAnnotation] = ""
	}
	data, err := json.Marshal(p.index)
	index := oci.Document{MediaType: v1.MediaTypeImageIndex, Data: data}
	if err == nil && key != nil {
		index, err = key.Seal(index)
	}
	if err != nil {
		return nil, err
	}
	if len(index.Data) > oci.MaxDocument || len(p.members)+2 > maxMembers {
		return nil, manifests.Inputf("a bundle may hold %d blobs and have an index of %d MiB; put some images into a second one", maxMembers, oci.MaxDocument>>20)
	}
	first := func(name string, data []byte) member {
		d := p.small.AddBlob("", data)
		return member{name: name, digest: d.Digest, size: d.Size}
	}
	rest := slices.SortedFunc(maps.Values(p.members), func(a, b member) int {
		return cmp.Or(cmp.Compare(strings.Count(a.name, "/"), strings.Count(b.name, "/")), strings.Compare(a.name, b.name))
	})
	return append([]member{first(v1.ImageLayoutFile, []byte(layoutText)), first(v1.ImageIndexFile, index.Data)}, rest...), nil
}

func (p *plan) write(ctx context.Context, file *os.File, members []member, items []Item, t *oci.Transfer) error {
	if err := layOut(file, members); err != nil {
		return err
	}
	out := slots{file, map[digest.Digest]int64{}}
	var small []v1.Descriptor
	for _, m := range members {
		out.offsets[m.digest] = m.offset
		d := v1.Descriptor{Digest: m.digest, Size: m.size}
		if _, err := p.small.Blob(ctx, d); err == nil {
			small = append(small, d)
		}
	}
	if err := t.Blobs(ctx, &p.small, out, small); err != nil {
		return err
	}
	for i, item := range items {
		if err := t.Blobs(ctx, item.Source, out, p.carried[i]); err != nil {
			return fmt.Errorf("%s: %w", item.Name(), err)
		}
	}
	return nil
}

// slots is an oci.BlobSink in which each blob has its place, so that many can arrive at once.
type slots struct {
	file    *os.File
	offsets map[digest.Digest]int64
}

func (slots) Has(context.Context, v1.Descriptor) (bool, error) { return false, nil }

func (s slots) PutBlob(ctx context.Context, d v1.Descriptor, open func() (io.ReadCloser, error)) error {
	r, err := open()
	if err != nil {
		return err
	}
	defer r.Close()
	return pour(ctx, io.NewOffsetWriter(s.file, s.offsets[d.Digest]), r)
}

// pour is io.Copy that an interrupt can end.
func pour(ctx context.Context, w io.Writer, r io.Reader) error {
	for ctx.Err() == nil {
		if _, err := io.CopyN(w, r, 16<<20); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}
