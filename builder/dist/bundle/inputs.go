package bundle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

const (
	inputsType = "application/vnd.kiln.inputs.v1+json"
	// maxInput is the limit of a download.
	maxInput = 8 << 30
)

// InputsItem holds a build's inputs, and the files that tar can take out by their names.
func InputsItem(inputs []tree.Content, named map[string]tree.Content) (Item, error) {
	blobs, layers := contents{}, map[digest.Digest]v1.Descriptor{}
	for _, content := range inputs {
		if content.Size > 0 {
			d := blobs.add("application/octet-stream", content)
			layers[d.Digest] = d
		}
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		d := blobs.add("application/octet-stream", named[name])
		if other := nameOf(Inputs, layers[d.Digest]); other != "" {
			return Item{}, manifests.Inputf("%s and %s would be the same file; give --kiln the program kiln", other, name)
		}
		d.Annotations = map[string]string{v1.AnnotationTitle: name}
		layers[d.Digest] = d
	}
	m := v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageManifest, Config: blobs.add(inputsType, tree.Bytes([]byte("{}")))}
	for _, d := range slices.Sorted(maps.Keys(layers)) {
		m.Layers = append(m.Layers, layers[d])
	}
	data, err := json.Marshal(m)
	root := oci.Document{MediaType: m.MediaType, Data: data}
	// A tag of its own keeps a registry from collecting the inputs of an earlier lock.
	return Item{Entry{Kind: Inputs, Repository: InputsRepository, Tag: root.Digest().Encoded()[:16]}, root, blobs}, err
}

// nameOf returns the name that a blob has beside the layout, if any.
func nameOf(kind Kind, d v1.Descriptor) string {
	if kind != Inputs {
		return ""
	}
	return d.Annotations[v1.AnnotationTitle]
}

// contents is an oci.Source of blobs alone.
type contents map[digest.Digest]tree.Content

func (c contents) add(mediaType string, content tree.Content) v1.Descriptor {
	d := v1.Descriptor{MediaType: mediaType, Digest: digest.Digest(lock.Digest(content.SHA256).String()), Size: content.Size}
	c[d.Digest] = content
	return d
}

func (contents) Manifest(context.Context, string) (oci.Document, error) {
	return oci.Document{}, oci.ErrNotFound
}

func (c contents) Blob(_ context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	return c[d.Digest].Open()
}

// BlobSource gives a build the inputs in the bundle and its bases.
func (f *File) BlobSource(c *cache.Cache) download.BlobSource {
	return func(_ context.Context, want lock.Digest) (tree.Content, error) {
		blob, holder := f.find(digest.Digest(want.String()))
		if blob != nil {
			return store(c, blob, want, holder.damaged("%s does not match its digest", want))
		}
		if f.orphan() != nil {
			return tree.Content{}, f.lacksBase("give that one with a further --from")
		}
		return tree.Content{}, manifests.Inputf("%s does not hold it; use the kiln.lock in the bundle's project.tar and an --arch that the bundle was made for", f.Path)
	}
}

// RegistryBlobSource gives a build the inputs that bundles have brought to an InputsRepository, which errors call name.
func RegistryBlobSource(c *cache.Cache, src oci.Source, name string) download.BlobSource {
	return func(ctx context.Context, want lock.Digest) (tree.Content, error) {
		blob, err := src.Blob(ctx, v1.Descriptor{Digest: digest.Digest(want.String())})
		if errors.Is(err, oci.ErrNotFound) {
			return tree.Content{}, manifests.Inputf("%s does not hold it; check the prefix, and push a bundle made from this lock and for this --arch", name)
		} else if err != nil {
			return tree.Content{}, err
		}
		defer blob.Close()
		return store(c, blob, want, fmt.Errorf("%w: what %s gives as %s is another file; delete it there, and push the bundle again", download.ErrChecksum, name, want))
	}
}

func store(c *cache.Cache, r io.Reader, want lock.Digest, mismatch error) (tree.Content, error) {
	return c.PutChecked(io.LimitReader(r, maxInput), func(got lock.Digest) error {
		if got != want {
			return mismatch
		}
		return nil
	})
}
