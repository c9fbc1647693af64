package oci

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/manifests"
)

// A wrapper is an index of small, ordinary images, whose layers are the blobs of an artifact and also its manifests.
// Any registry takes it and keeps all that it lists. The artifact's bytes do not change, so a seal in them still holds.
const (
	wrapperVersion    = "1"
	wrapperVersionKey = "dev.kiln.wrapper.version"
	// wrapperRootKey names the blob that is the artifact's own index or manifest.
	wrapperRootKey = "dev.kiln.wrapper.root"
	// wrapperLayers is well below ECR's 500, and keeps a manifest at an eighth of GitLab's 256 KB.
	wrapperLayers = 190
)

// CopyOrWrap is Copy without tags for an artifact that only Kiln reads. If dst does not support
// its manifests, they go into a wrapper. It returns what to tag, which is root or that wrapper.
func (t *Transfer) CopyOrWrap(ctx context.Context, src Source, dst Sink, root Document) (Document, error) {
	err := t.Copy(ctx, src, dst, root)
	if !errors.Is(err, ErrUnsupported) {
		return root, err
	}
	var w wrapping
	if err := w.wrap(ctx, src, root); err != nil {
		return Document{}, err
	}
	// The artifact's blobs went before its manifests.
	if err := t.Blobs(ctx, &w.set, dst, w.blobs); err != nil {
		return Document{}, err
	}
	return w.docs[len(w.docs)-1], putManifests(ctx, dst, w.docs)
}

// wrapping gathers what a wrapper adds to an artifact.
type wrapping struct {
	set   Set
	blobs []v1.Descriptor
	// docs end with the wrapper.
	docs []Document
}

func (w *wrapping) wrap(ctx context.Context, src Source, root Document) error {
	entries, _, err := root.Children()
	if err != nil {
		return err
	}
	if !root.IsIndex() {
		entries = []v1.Descriptor{root.Descriptor()}
	}
	index := v1.Index{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageIndex,
		Annotations: map[string]string{wrapperVersionKey: wrapperVersion, wrapperRootKey: root.Digest().String()},
	}
	for _, entry := range entries {
		layers, err := w.layers(ctx, src, root, entry.Digest)
		if err != nil {
			return err
		}
		// The wrapper lists the same platforms as the artifact.
		platform := cmp.Or(entry.Platform, &v1.Platform{OS: "unknown", Architecture: "unknown"})
		for some := range slices.Chunk(layers, wrapperLayers) {
			image, err := w.image(some, *platform)
			if err != nil {
				return err
			}
			index.Manifests = append(index.Manifests, image)
		}
	}
	data, err := json.Marshal(index)
	w.docs = append(w.docs, Document{index.MediaType, data})
	return err
}

// layers lists root, and all that one of its entries leads to.
func (w *wrapping) layers(ctx context.Context, src Source, root Document, entry digest.Digest) (layers []v1.Descriptor, err error) {
	doc := root
	if root.IsIndex() {
		layers = append(layers, w.blob(v1.MediaTypeImageLayer, root.Data))
		if doc, err = Get(ctx, src, entry.String()); err != nil {
			return nil, err
		}
	}
	docs, blobs, err := Walk(ctx, src, doc)
	for _, doc := range docs {
		layers = append(layers, w.blob(v1.MediaTypeImageLayer, doc.Data))
	}
	for _, d := range blobs {
		layers = append(layers, v1.Descriptor{MediaType: v1.MediaTypeImageLayer, Digest: d.Digest, Size: d.Size})
	}
	return layers, err
}

func (w *wrapping) blob(mediaType string, data []byte) v1.Descriptor {
	d := w.set.AddBlob(mediaType, data)
	w.blobs = append(w.blobs, d)
	return d
}

func (w *wrapping) image(layers []v1.Descriptor, platform v1.Platform) (v1.Descriptor, error) {
	doc, config, err := w.set.NewImage(platform, layers)
	w.blobs, w.docs = append(w.blobs, config), append(w.docs, doc)
	entry := doc.Descriptor()
	entry.Platform = &platform
	return entry, err
}

// Unwrap returns the root of the artifact in a wrapper, and a Source of its other manifests.
// If doc is no wrapper, it returns doc and src.
func Unwrap(ctx context.Context, src Source, doc Document) (Document, Source, error) {
	var body struct{ Annotations map[string]string }
	_ = json.Unmarshal(doc.Data, &body) // What does not decode is no wrapper.
	switch version := body.Annotations[wrapperVersionKey]; version {
	case "":
		return doc, src, nil
	case wrapperVersion:
		root, err := Get(ctx, unwrapped{src}, body.Annotations[wrapperRootKey])
		return root, unwrapped{src}, err
	default:
		return doc, src, manifests.Inputf("the image is in a wrapper of version %.20q, and this Kiln reads %s; use a newer Kiln", version, wrapperVersion)
	}
}

// unwrapped finds manifests among the blobs.
type unwrapped struct{ Source }

func (u unwrapped) Manifest(ctx context.Context, ref string) (Document, error) {
	d := v1.Descriptor{Digest: digest.Digest(ref)}
	if err := check(d); err != nil {
		return Document{}, fmt.Errorf("reading the image's wrapper: %w", err)
	}
	blob, err := u.Blob(ctx, d)
	if err != nil {
		return Document{}, err
	}
	defer blob.Close()
	// Get finds that a longer one does not match its digest.
	data, err := io.ReadAll(io.LimitReader(blob, MaxDocument))
	return newDocument(data, ""), err
}
