package artifact

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/manifests"
)

// Image is one architecture of an artifact. Whatever it reads is checked against digests that lead back to Digest.
type Image struct {
	Config
	// Digest is that of what the reference named, as a rule the index or its wrapper.
	Digest digest.Digest
	// Manifest is this architecture's.
	Manifest oci.Document
	// Source holds the chunks.
	Source oci.Source
}

// Open reads the description of the image with a tag or digest. An empty arch takes
// the only one, or else amd64. With a key, an image that it did not sign is refused.
func Open(ctx context.Context, src oci.Source, ref, arch string, key *cosign.PublicKey) (Image, error) {
	im, err := OpenSlot(ctx, src, ref, arch, key)
	if im.slotOnly {
		return Image{}, errForeign
	}
	return im, err
}

// OpenSlot is Open for an image that may have only what AddSlot adds.
func OpenSlot(ctx context.Context, src oci.Source, ref, arch string, key *cosign.PublicKey) (Image, error) {
	doc, err := oci.Get(ctx, src, ref)
	if err == nil && key != nil {
		err = key.Verify(ctx, src, doc)
	}
	if err != nil {
		return Image{}, err
	}
	im := Image{Digest: doc.Digest(), Source: src}
	if im.Manifest, src, err = oci.Unwrap(ctx, src, doc); err != nil {
		return Image{}, err
	}
	if im.Manifest.IsIndex() {
		entry, err := choose(im.Manifest, arch)
		if err != nil {
			return Image{}, err
		}
		if im.Manifest, err = oci.Get(ctx, src, entry.Digest.String()); err != nil {
			return Image{}, err
		}
	}
	_, blobs, err := im.Manifest.Children()
	if err != nil {
		return Image{}, err
	}
	if len(blobs) == 0 || blobs[0].MediaType != configType && blobs[0].MediaType != slotType {
		return Image{}, errForeign
	}
	data, err := oci.Read(ctx, src, blobs[0], oci.MaxDocument)
	if err != nil {
		return Image{}, err
	}
	if im.Config, err = parseConfig(data, blobs[0].MediaType == slotType); err != nil {
		return Image{}, err
	}
	if arch != "" && im.Arch != arch {
		return Image{}, manifests.Inputf("the image is for %s, and not for %s", im.Arch, arch)
	}
	return im, nil
}

var errForeign = manifests.Inputf("this is not a Kiln image; name one that `kiln push` or `kiln bundle push` wrote")

func choose(index oci.Document, arch string) (v1.Descriptor, error) {
	entries, _, err := index.Children()
	if err != nil {
		return v1.Descriptor{}, err
	}
	var arches []string
	for _, e := range entries {
		arches = append(arches, cmp.Or(e.Platform, &v1.Platform{}).Architecture)
	}
	if arch == "" && len(entries) == 1 {
		return entries[0], nil
	}
	arch = cmp.Or(arch, "amd64")
	if i := slices.Index(arches, arch); i >= 0 {
		return entries[i], nil
	}
	var body v1.Index
	if json.Unmarshal(index.Data, &body) != nil || body.ArtifactType != Type {
		return v1.Descriptor{}, errForeign
	}
	return v1.Descriptor{}, manifests.Inputf("the image has %.80s and not %s; push it with --arch %[2]s", strings.Join(arches, " and "), arch)
}

// Fetch writes a file at the start of w, several chunks at once and in any order.
// No byte is written before its chunk is checked.
func (im Image) Fetch(ctx context.Context, t *oci.Transfer, name string, w io.WriterAt) error {
	if _, ok := im.Files[name]; !ok {
		return fmt.Errorf("the image has no file %q", name)
	}
	return im.place(ctx, t, []Extent{{File: name}}, w)
}

// FetchDisk is Fetch for the extents of the raw disk. It writes nothing between them.
func (im Image) FetchDisk(ctx context.Context, t *oci.Transfer, w io.WriterAt) error {
	return im.place(ctx, t, im.Disk.Extents, w)
}

// ReadFile returns any file but the root.
func (im Image) ReadFile(ctx context.Context, t *oci.Transfer, name string) ([]byte, error) {
	if im.Files[name].Size > maxInMemory {
		return nil, fmt.Errorf("the image's %s is too large to hold in memory", name)
	}
	data := make(memory, im.Files[name].Size)
	return data, im.Fetch(ctx, t, name, data)
}

type memory []byte

func (m memory) WriteAt(p []byte, at int64) (int, error) { return copy(m[at:], p), nil }

func (im Image) place(ctx context.Context, t *oci.Transfer, extents []Extent, w io.WriterAt) error {
	p := placer{w: w, offsets: map[digest.Digest][]int64{}, sizes: map[digest.Digest]int64{}}
	var blobs []v1.Descriptor
	for _, e := range extents {
		for _, d := range im.Blobs(e.File) {
			if size, seen := p.sizes[d.Digest]; seen && size != d.Size {
				return fmt.Errorf("the blob %s %w", d.Digest, oci.ErrAltered)
			}
			p.offsets[d.Digest], p.sizes[d.Digest], blobs = append(p.offsets[d.Digest], e.Offset), d.Size, append(blobs, d)
			e.Offset += d.Size
		}
	}
	return t.Blobs(ctx, im.Source, p, blobs)
}

// placer is a sink that puts each chunk wherever it belongs.
type placer struct {
	w       io.WriterAt
	offsets map[digest.Digest][]int64
	sizes   map[digest.Digest]int64
}

func (placer) Has(context.Context, v1.Descriptor) (bool, error) { return false, nil }

func (p placer) PutBlob(_ context.Context, d v1.Descriptor, open func() (io.ReadCloser, error)) error {
	r, err := open()
	if err != nil {
		return err
	}
	defer r.Close()
	data := make([]byte, d.Size)
	if _, err := io.ReadFull(r, data); err != nil {
		return err
	}
	for _, at := range p.offsets[d.Digest] {
		if _, err := p.w.WriteAt(data, at); err != nil {
			return err
		}
	}
	return nil
}
