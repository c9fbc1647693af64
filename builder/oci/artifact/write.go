package artifact

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/restic/chunker"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// Chunks average 768 KiB. Smaller ones cost more requests, and larger ones more
// bytes for each change. Other values would still be read, but share no chunk with older images.
const (
	minChunk   = 256 << 10
	maxChunk   = 4 << 20
	cutBits    = 19
	polynomial = chunker.Pol(0x3DA3358B4DC173)
)

// Split cuts content where its bytes say, so that an insertion changes only the
// chunks around it, and adds the chunks to set. They are read from content again when needed.
func Split(ctx context.Context, set *oci.Set, content *io.SectionReader) (File, error) {
	f, whole := File{Size: content.Size()}, digest.SHA256.Digester()
	err := cut(ctx, set, content, func(chunk Chunk, data []byte) {
		whole.Hash().Write(data)
		f.Chunks = append(f.Chunks, chunk)
	})
	f.Digest = whole.Digest()
	return f, err
}

// AddChunks is Split for a reader that only wants to find chunks in content.
func AddChunks(ctx context.Context, set *oci.Set, content *io.SectionReader) error {
	return cut(ctx, set, content, func(Chunk, []byte) {})
}

func cut(ctx context.Context, set *oci.Set, content *io.SectionReader, each func(Chunk, []byte)) error {
	cutter := chunker.NewWithBoundaries(io.NewSectionReader(content, 0, content.Size()), polynomial, minChunk, maxChunk)
	cutter.SetAverageBits(cutBits)
	for buf := make([]byte, 0, min(maxChunk, content.Size())); ctx.Err() == nil; {
		piece, err := cutter.Next(buf)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		chunk := Chunk{Size: int64(piece.Length), Digest: digest.FromBytes(piece.Data)}
		set.AddSection(chunk.Digest, io.NewSectionReader(content, int64(piece.Start), chunk.Size))
		each(chunk, piece.Data)
	}
	return ctx.Err()
}

// AddSlot is AddManifest for an image that has only Root, Verity and Kernel: enough to upgrade a node.
func AddSlot(set *oci.Set, c Config, key *cosign.PrivateKey) (v1.Descriptor, error) {
	c.slotOnly = true
	return AddManifest(set, c, key)
}

// AddManifest adds one architecture's manifest to the set that holds its chunks, and
// returns its entry for the index. A key, if not nil, seals it.
func AddManifest(set *oci.Set, c Config, key *cosign.PrivateKey) (v1.Descriptor, error) {
	c.Version, c.Layout = Version, osimage.Version
	if err := c.check(); err != nil {
		return v1.Descriptor{}, manifests.Inputf("the image cannot go into a registry: %w", err)
	}
	config, err := json.Marshal(c)
	if err != nil {
		return v1.Descriptor{}, err
	}
	mediaType := configType
	if c.slotOnly {
		mediaType = slotType
	}
	m := v1.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageManifest, ArtifactType: Type,
		Config: set.AddBlob(mediaType, config), Annotations: annotations(c.Name, key),
	}
	listed := map[digest.Digest]bool{}
	for _, d := range c.Blobs(slices.Sorted(maps.Keys(c.Files))...) {
		if !listed[d.Digest] {
			listed[d.Digest], m.Layers = true, append(m.Layers, d)
		}
	}
	doc, err := add(set, m.MediaType, m, key)
	return Entry(doc, c.Arch), err
}

// Entry is how an index lists an architecture's manifest.
func Entry(manifest oci.Document, arch string) v1.Descriptor {
	entry := manifest.Descriptor()
	entry.Platform = &v1.Platform{OS: "linux", Architecture: arch}
	return entry
}

// AddIndex adds the index of some architectures' manifests. A key, if not nil, seals it.
func AddIndex(set *oci.Set, name string, entries []v1.Descriptor, key *cosign.PrivateKey) (oci.Document, error) {
	entries = slices.SortedFunc(slices.Values(entries), func(a, b v1.Descriptor) int {
		return strings.Compare(a.Platform.Architecture, b.Platform.Architecture)
	})
	return add(set, v1.MediaTypeImageIndex, v1.Index{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageIndex, ArtifactType: Type,
		Manifests: entries, Annotations: annotations(name, key),
	}, key)
}

func annotations(name string, key *cosign.PrivateKey) map[string]string {
	a := map[string]string{v1.AnnotationTitle: name}
	if key != nil {
		a[cosign.SealAnnotation] = ""
	}
	return a
}

func add[T v1.Manifest | v1.Index](set *oci.Set, mediaType string, body T, key *cosign.PrivateKey) (doc oci.Document, err error) {
	doc.MediaType = mediaType
	if doc.Data, err = json.Marshal(body); err == nil && key != nil {
		doc, err = key.Seal(doc)
	}
	if len(doc.Data) > oci.MaxDocument {
		return doc, manifests.Inputf("the image has more chunks than a manifest of %d MiB can list, which is about 19 GiB; bake less in", oci.MaxDocument>>20)
	}
	set.AddManifest(doc)
	return doc, err
}
