package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/manifests"
)

// Verify reads every byte of the bundle, and all that it needs of its bases. With
// a key, that key must have sealed it. It fails if anything is left to a base that was not given.
func (f *File) Verify(ctx context.Context, key *cosign.PublicKey, t *oci.Transfer) error {
	absent, err := f.check(ctx, key, t)
	if err == nil && absent {
		err = f.lacksBase("nothing is damaged, but give that one too, with --base")
	}
	return err
}

// check is Verify that lets blobs be absent, and says whether any are.
func (f *File) check(ctx context.Context, key *cosign.PublicKey, t *oci.Transfer) (absent bool, err error) {
	if key != nil {
		if err := key.Verify(ctx, &oci.Set{}, f.index); err != nil {
			return false, fmt.Errorf("%s: %w", f.Path, err)
		}
	}
	var present []v1.Descriptor
	names := map[digest.Digest]string{f.ID: v1.ImageIndexFile, digest.FromString(layoutText): v1.ImageLayoutFile}
	for _, e := range f.Entries {
		docs, blobs, err := f.walk(ctx, e)
		if errors.Is(err, oci.ErrNotFound) {
			return false, f.damaged("it lacks a manifest of %s", e.Name())
		} else if err != nil {
			return false, err
		}
		for _, doc := range docs {
			blobs = append(blobs, doc.Descriptor())
		}
		for _, d := range blobs {
			if name := nameOf(e.Kind, d); name != "" {
				names[d.Digest] = name
			} else if names[d.Digest] == "" {
				names[d.Digest] = blobName(d.Digest)
			}
			switch blob, holder := f.find(d.Digest); {
			case blob == nil && f.Base == "":
				return false, f.damaged("it lacks %s of %s", d.Digest, e.Name())
			case blob == nil:
				absent = true
			case blob.Size() != d.Size:
				return false, holder.damaged("%s has the wrong size", d.Digest)
			default:
				present = append(present, v1.Descriptor{Digest: d.Digest, Size: d.Size})
			}
		}
	}
	for _, m := range f.members {
		if names[m.digest] != m.name {
			return false, f.damaged("its index does not list %s", m.name)
		}
		if err := f.checkZeros(m.offset+m.size, m.end()); err != nil {
			return false, err
		}
		present = append(present, v1.Descriptor{Digest: m.digest, Size: m.size})
	}
	return absent, t.Blobs(ctx, repository{File: f}, checker{f}, present)
}

// checker is an oci.BlobSink that keeps nothing: a transfer to it checks the digests.
type checker struct{ *File }

func (checker) Has(context.Context, v1.Descriptor) (bool, error) { return false, nil }

func (c checker) PutBlob(ctx context.Context, d v1.Descriptor, open func() (io.ReadCloser, error)) error {
	r, err := open()
	if err == nil {
		defer r.Close()
		err = pour(ctx, io.Discard, r)
	}
	if errors.Is(err, oci.ErrAltered) {
		_, holder := c.find(d.Digest)
		return holder.damaged("%s does not match its digest", d.Digest)
	}
	return err
}

// orphan returns the first of the files whose base is not among them, or nil.
func (f *File) orphan() *File {
	files := append([]*File{f}, f.bases...)
	for _, file := range files {
		if file.Base != "" && !slices.ContainsFunc(files, func(other *File) bool { return other.ID == file.Base }) {
			return file
		}
	}
	return nil
}

func (f *File) lacksBase(remedy string) error {
	f = cmp.Or(f.orphan(), f)
	return manifests.Inputf("%s holds only what is new since the bundle %.19s; %s", f.Path, f.Base, remedy)
}
