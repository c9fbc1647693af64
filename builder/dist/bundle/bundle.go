// Package bundle reads and writes the one file that takes a cluster to a site
// with no network. It is an OCI layout in a plain tar, whose index.json names
// everything else by digest; a seal in that index therefore signs it all.
package bundle

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/manifests"
)

// version is the format that this release writes.
const version = 1

// Annotations of the index, and of its entries.
const (
	versionKey = "dev.kiln.bundle.version"
	baseKey    = "dev.kiln.bundle.base"
	kindKey    = "dev.kiln.bundle.kind"
	originKey  = "dev.kiln.bundle.origin"
	// borrowsKey lists other repositories of the base, which hold blobs that the entry leaves out.
	borrowsKey = "dev.kiln.bundle.borrows"
)

// InputsRepository holds a build's inputs, each as a blob under the digest that the lock names.
const InputsRepository = "kiln-inputs"

// Kind says what an Entry is.
type Kind string

// The kinds, in the order in which they are pushed.
const (
	Container Kind = "container"
	Inputs    Kind = "inputs"
	Signature Kind = "signature"
	Image     Kind = "image"
)

// Entry is one name that a registry will answer to.
type Entry struct {
	Kind Kind `json:"kind"`
	// Repository is below the site's prefix.
	Repository string `json:"repository"`
	// Tag is empty for an image that was named by its digest alone.
	Tag    string        `json:"tag,omitempty"`
	Digest digest.Digest `json:"digest"`
	// Origin is the registry that a container image came from.
	Origin  string `json:"origin,omitempty"`
	borrows []string
}

// Name is the repository with the tag, or else with the digest.
func (e Entry) Name() string {
	if e.Tag == "" {
		return e.Repository + "@" + e.Digest.String()
	}
	return e.Repository + ":" + e.Tag
}

// File is an open bundle.
type File struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
	// ID is the digest of the index.
	ID digest.Digest `json:"id"`
	// Base is the ID of the bundle whose content this one leaves out.
	Base    digest.Digest `json:"base,omitempty"`
	Entries []Entry       `json:"entries"`

	file  *os.File
	index oci.Document
	// members are those of the tar, in its order, and blobs finds them by digest.
	members []member
	blobs   map[digest.Digest]*io.SectionReader
	bases   []*File
}

// Open reads a bundle's index, which shows a file that is cut off but no damage
// elsewhere: see Verify. The bases supply what a bundle made with --since leaves out.
func Open(path string, bases ...string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, manifests.Inputf("opening a bundle: %w", err)
	}
	f := &File{Path: path, file: file, blobs: map[digest.Digest]*io.SectionReader{}}
	if err := f.scan(); err != nil {
		f.Close()
		return nil, err
	}
	for _, path := range bases {
		base, err := Open(path)
		if err != nil {
			f.Close()
			return nil, err
		}
		f.bases = append(f.bases, base)
	}
	return f, nil
}

// Close closes the bases too.
func (f *File) Close() {
	_ = f.file.Close()
	for _, base := range f.bases {
		base.Close()
	}
}

func (f *File) damaged(format string, args ...any) error {
	return manifests.Inputf("%s is damaged: %s; copy it again from where it was made", f.Path, fmt.Sprintf(format, args...))
}

func (f *File) readIndex(data []byte) error {
	// The version is read first, since a newer format may not decode as this one.
	var head struct{ Annotations map[string]string }
	if json.Unmarshal(data, &head) != nil {
		return f.damaged("its index is no JSON")
	}
	switch n, _ := strconv.Atoi(head.Annotations[versionKey]); {
	case n < 1:
		return f.foreign()
	case n > version:
		return manifests.Inputf("%s has format %d and this Kiln reads up to %d; use the one in it: tar -xf %[1]s bin", f.Path, n, version)
	}
	var index v1.Index
	if err := json.Unmarshal(data, &index); err != nil {
		return f.damaged("its index: %v", err)
	}
	f.index = oci.Document{MediaType: v1.MediaTypeImageIndex, Data: data}
	f.ID, f.Base = f.index.Digest(), digest.Digest(index.Annotations[baseKey])
	for _, d := range index.Manifests {
		name := d.Annotations[v1.AnnotationRefName]
		ref, err := oci.ParseReference("bundle.invalid/" + name)
		if err != nil || d.Digest.Validate() != nil {
			return f.damaged("its index lists %.200q", name)
		}
		f.Entries = append(f.Entries, Entry{
			Kind: Kind(d.Annotations[kindKey]), Repository: ref.Repository, Tag: ref.Tag, Digest: d.Digest,
			Origin: d.Annotations[originKey], borrows: strings.Fields(d.Annotations[borrowsKey]),
		})
	}
	return nil
}

func (f *File) foreign() error {
	return manifests.Inputf("%s is no bundle, or its start is damaged; give a file as `kiln bundle create` wrote it, not compressed or packed again", f.Path)
}

// find returns a blob, and the file that holds it.
func (f *File) find(d digest.Digest) (*io.SectionReader, *File) {
	for _, holder := range append([]*File{f}, f.bases...) {
		if blob, ok := holder.blobs[d]; ok {
			return io.NewSectionReader(blob, 0, blob.Size()), holder
		}
	}
	return nil, nil
}

// repository is one name's part of a bundle, as an oci.Source.
type repository struct {
	*File
	name string
}

func (r repository) Manifest(_ context.Context, ref string) (oci.Document, error) {
	d := digest.Digest(ref)
	for _, e := range r.Entries {
		if e.Repository == r.name && e.Tag == ref {
			d = e.Digest
		}
	}
	blob, holder := r.find(d)
	if blob == nil || blob.Size() > oci.MaxDocument {
		return oci.Document{}, fmt.Errorf("the manifest %s was %w in %s", ref, oci.ErrNotFound, r.Path)
	}
	data, err := io.ReadAll(blob)
	if err != nil {
		return oci.Document{}, err
	}
	if digest.FromBytes(data) != d {
		return oci.Document{}, holder.damaged("the manifest %s does not match its digest", d)
	}
	var stated struct {
		MediaType string
		Manifests json.RawMessage
	}
	err = json.Unmarshal(data, &stated)
	// OCI lets a document leave out its own type.
	if stated.MediaType == "" && stated.Manifests != nil {
		stated.MediaType = v1.MediaTypeImageIndex
	}
	return oci.Document{MediaType: cmp.Or(stated.MediaType, v1.MediaTypeImageManifest), Data: data}, err
}

func (r repository) Blob(_ context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	blob, _ := r.find(d.Digest)
	if blob == nil {
		return nil, fmt.Errorf("the blob %s was %w in %s", d.Digest, oci.ErrNotFound, r.Path)
	}
	return io.NopCloser(blob), nil
}

// walk returns an entry's manifests, with its own last, and its blobs.
func (f *File) walk(ctx context.Context, e Entry) ([]oci.Document, []v1.Descriptor, error) {
	src := repository{f, e.Repository}
	root, err := src.Manifest(ctx, e.Digest.String())
	if err != nil {
		return nil, nil, err
	}
	return oci.Walk(ctx, src, root)
}
