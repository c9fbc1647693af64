package inspect

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"
	"sort"
	"sync"

	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/manifests"
)

// FormatRegistry is the Format of an image that OpenArtifact read.
const FormatRegistry = "registry"

// OpenArtifact reads an image in a registry, and asks fetch for a chunk only when it needs that one.
// It does not check the root against its root hash, which would take every chunk.
func OpenArtifact(ctx context.Context, c artifact.Config, fetch func(context.Context, artifact.Chunk) ([]byte, error)) (*Image, error) {
	im := &Image{Report: Report{Format: FormatRegistry, Size: c.Disk.Size}, rootChunks: c.Files[artifact.Root].Chunks}
	im.chunks = &chunks{fetch: func(chunk artifact.Chunk) ([]byte, error) { return fetch(ctx, chunk) }}
	disk := sparse.Image{Size: c.Disk.Size}
	for _, e := range c.Disk.Extents {
		for _, chunk := range c.Files[e.File].Chunks {
			disk.Put(e.Offset, io.NewSectionReader(chunkReader{im.chunks, chunk}, 0, chunk.Size))
			e.Offset += chunk.Size
		}
	}
	whole := io.NewSectionReader(disk, 0, disk.Size)
	at, err := im.readDisk(whole)
	if err == nil && (at.boot.RootHash.String() != c.RootHash || !placesRoot(c, at.root)) {
		err = manifests.Inputf("its description and its kernel image name different roots")
	}
	if err == nil {
		err = im.readRoot(io.NewSectionReader(whole, at.root, at.boot.RootSize))
	}
	if err != nil {
		return nil, cmp.Or(im.chunks.failure(), manifests.Inputf("%w; push the image again", err))
	}
	return im, nil
}

func placesRoot(c artifact.Config, at int64) bool {
	return slices.Contains(c.Disk.Extents, artifact.Extent{Offset: at, File: artifact.Root})
}

// chunks keeps the latest few in memory, since a squashfs is read in small pieces.
type chunks struct {
	fetch func(artifact.Chunk) ([]byte, error)

	mu     sync.Mutex
	recent map[artifact.Chunk]func() ([]byte, error)
	// failed tells a registry's fault from damage, which is all that the parsers know of.
	failed error
}

func (c *chunks) get(chunk artifact.Chunk) ([]byte, error) {
	const keep = 32
	c.mu.Lock()
	read, ok := c.recent[chunk]
	if !ok {
		if len(c.recent)%keep == 0 {
			c.recent = map[artifact.Chunk]func() ([]byte, error){}
		}
		read = sync.OnceValues(func() ([]byte, error) { return c.fetch(chunk) })
		c.recent[chunk] = read
	}
	c.mu.Unlock()
	data, err := read()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failed = cmp.Or(c.failed, err)
	return data, err
}

// failure is nil for a file, which has no chunks.
func (c *chunks) failure() error {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failed
}

type chunkReader struct {
	*chunks
	chunk artifact.Chunk
}

func (r chunkReader) ReadAt(p []byte, at int64) (int, error) {
	data, err := r.get(r.chunk)
	if err != nil {
		return 0, err
	}
	return bytes.NewReader(data).ReadAt(p, at)
}

// sharedBytes returns what tells, from the digests of their chunks alone, that two roots have the same
// bytes at two offsets. A file's root is cut for that as a push would cut it.
func sharedBytes(ctx context.Context, a, b *Image) (func(atA, atB, size int64) bool, error) {
	if a.chunks == nil && b.chunks == nil {
		return func(_, _, _ int64) bool { return false }, nil
	}
	var cuts [2]cut
	for i, im := range []*Image{a, b} {
		c := &cuts[i]
		if c.chunks = im.rootChunks; im.chunks == nil {
			f, err := artifact.Split(ctx, &oci.Set{}, im.slot.root)
			if err != nil {
				return nil, err
			}
			c.chunks = f.Chunks
		}
		var end int64
		for _, chunk := range c.chunks {
			end += chunk.Size
			c.ends = append(c.ends, end)
		}
	}
	return func(atA, atB, size int64) bool {
		for size > 0 {
			x, left := cuts[0].find(atA)
			if y, alsoLeft := cuts[1].find(atB); left == 0 || x != y || left != alsoLeft {
				return false
			}
			atA, atB, size = atA+left, atB+left, size-left
		}
		return true
	}, nil
}

// cut is a root's chunks, and the offset at which each ends.
type cut struct {
	chunks []artifact.Chunk
	ends   []int64
}

// find returns the chunk at an offset, and how much of it follows.
func (c cut) find(at int64) (artifact.Chunk, int64) {
	i := sort.Search(len(c.ends), func(i int) bool { return c.ends[i] > at })
	if at < 0 || i == len(c.ends) {
		return artifact.Chunk{}, 0
	}
	return c.chunks[i], c.ends[i] - at
}
