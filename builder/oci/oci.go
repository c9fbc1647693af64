// Package oci moves manifests and blobs between registries and other stores.
// It is small enough for a node, and believes nothing that it has not hashed.
package oci

import (
	"cmp"
	"context"
	_ "crypto/sha256" // go-digest finds its algorithms by their registration.
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// MaxDocument is the size of the largest manifest, which is also what registries take.
const MaxDocument = 4 << 20

// Limits on what one root may lead to.
const (
	maxDepth     = 4
	maxDocuments = 10_000
)

const (
	dockerIndex    = "application/vnd.docker.distribution.manifest.list.v2+json"
	dockerManifest = "application/vnd.docker.distribution.manifest.v2+json"
)

var (
	// ErrNotFound is wrapped by a Source that lacks what it is asked for.
	ErrNotFound = errors.New("not found")
	// ErrAltered is wrapped when content does not match its digest or size.
	ErrAltered = errors.New("does not match its digest, so it is damaged or was altered")
	// ErrUnavailable is wrapped when a registry stays unreachable or keeps failing.
	ErrUnavailable = errors.New("is not available")
	// ErrUnsupported is wrapped when a registry refuses a manifest as such, as for its media types or its size.
	ErrUnsupported = errors.New("not supported")
)

// Source is one repository to read. Its answers are unchecked: read through Get and Open.
type Source interface {
	// Manifest returns the manifest or index with a tag or a digest.
	Manifest(ctx context.Context, ref string) (Document, error)
	Blob(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error)
}

// BlobSink takes blobs.
type BlobSink interface {
	Has(ctx context.Context, d v1.Descriptor) (bool, error)
	// PutBlob stores all of a blob or nothing. It may call open again, to retry.
	PutBlob(ctx context.Context, d v1.Descriptor, open func() (io.ReadCloser, error)) error
}

// Sink is one repository to write.
type Sink interface {
	BlobSink
	// PutManifest stores a manifest or index under a tag, or under its own digest.
	PutManifest(ctx context.Context, ref string, doc Document) error
}

// Document is a manifest or an index, as the bytes that its digest covers.
type Document struct {
	MediaType string
	Data      []byte
}

// newDocument prefers the type that data states, which its digest covers, to the one that it was served as.
func newDocument(data []byte, served string) Document {
	var stated struct{ MediaType string }
	_ = json.Unmarshal(data, &stated) // Children says what is wrong with it.
	return Document{cmp.Or(stated.MediaType, served), data}
}

// Digest names the document.
func (d Document) Digest() digest.Digest { return digest.FromBytes(d.Data) }

// Descriptor points at the document.
func (d Document) Descriptor() v1.Descriptor {
	return v1.Descriptor{MediaType: d.MediaType, Digest: d.Digest(), Size: int64(len(d.Data))}
}

// IsIndex tells an index from a manifest.
func (d Document) IsIndex() bool {
	return d.MediaType == v1.MediaTypeImageIndex || d.MediaType == dockerIndex
}

// Children returns what the document points at.
func (d Document) Children() (manifests, blobs []v1.Descriptor, err error) {
	var body struct {
		Manifests, Layers []v1.Descriptor
		Config            v1.Descriptor
	}
	switch err := json.Unmarshal(d.Data, &body); {
	case err != nil:
		return nil, nil, fmt.Errorf("reading the manifest %s: %w", d.Digest(), err)
	case d.IsIndex():
		manifests = body.Manifests
	case d.MediaType == v1.MediaTypeImageManifest || d.MediaType == dockerManifest:
		blobs = append([]v1.Descriptor{body.Config}, body.Layers...)
	default:
		return nil, nil, fmt.Errorf("%s has the type %q, and is no OCI or Docker manifest", d.Digest(), d.MediaType)
	}
	for _, child := range append(manifests, blobs...) {
		if err := check(child); err != nil {
			return nil, nil, fmt.Errorf("reading the manifest %s: %w", d.Digest(), err)
		}
	}
	return manifests, blobs, nil
}

// check comes before a digest is made part of a path or a URL.
func check(d v1.Descriptor) error {
	if d.Digest.Validate() != nil || d.Digest.Algorithm() != digest.SHA256 || d.Size < 0 {
		return fmt.Errorf("%q of %d bytes is no SHA-256 digest and size", d.Digest, d.Size)
	}
	return nil
}

// Get reads a manifest or an index. One asked for by digest is checked against it.
func Get(ctx context.Context, src Source, ref string) (Document, error) {
	doc, err := src.Manifest(ctx, ref)
	if err == nil && isDigest(ref) && doc.Digest().String() != ref {
		return Document{}, fmt.Errorf("the manifest %s %w", ref, ErrAltered)
	}
	return doc, err
}

func isDigest(ref string) bool { return digest.DigestRegexpAnchored.MatchString(ref) }

// Walk returns root and the manifests below it, children first, and all their blobs. Each is listed once.
func Walk(ctx context.Context, src Source, root Document) (docs []Document, blobs []v1.Descriptor, err error) {
	seen, listed := map[digest.Digest]bool{}, map[digest.Digest]bool{}
	var visit func(doc Document, depth int) error
	visit = func(doc Document, depth int) error {
		if depth > maxDepth || len(seen) > maxDocuments {
			return fmt.Errorf("an index may nest %d deep and lead to %d manifests at most", maxDepth, maxDocuments)
		}
		children, own, err := doc.Children()
		if err != nil {
			return err
		}
		for _, d := range children {
			if seen[d.Digest] {
				continue
			}
			seen[d.Digest] = true
			child, err := Get(ctx, src, d.Digest.String())
			if err == nil {
				err = visit(child, depth+1)
			}
			if err != nil {
				return err
			}
		}
		for _, d := range own {
			if !listed[d.Digest] {
				listed[d.Digest], blobs = true, append(blobs, d)
			}
		}
		docs = append(docs, doc)
		return nil
	}
	err = visit(root, 0)
	return docs, blobs, err
}
