package squashfs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"slices"

	"github.com/kiln/kiln/builder/internal/ordered"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

// segmentBlocks bounds what one worker holds in memory.
const segmentBlocks = 16

var errCachedBlocks = errors.New("cached blocks cannot be read")

// segment is some blocks of a run on their way through the workers. In the cache
// it is a blob of size words, each followed by its block; a run is a memo that
// lists its segments' digests.
type segment struct {
	run    *run
	blocks []int
	last   bool

	// It starts with raw, or with cached, or with err.
	raw    []byte
	cached *tree.Content
	err    error

	packed []byte
	digest [sha256.Size]byte
}

type dataWriter struct {
	out   *output
	z     compressor
	cache *cache.Cache
	// refresh fills the cache without reading it.
	refresh   bool
	fragments []fragment
	// digests are those of the current run's segments so far.
	digests []byte
}

func (w *dataWriter) write(ctx context.Context, runs []*run) error {
	segments := func(yield func(segment) bool) {
		for _, r := range runs {
			if !w.read(r, yield) {
				return
			}
		}
	}
	return ordered.Map(ctx, segments, w.pack, w.emit)
}

// read yields a run's segments, without opening its files if the cache has them all.
func (w *dataWriter) read(r *run, yield func(segment) bool) bool {
	parts := slices.Collect(slices.Chunk(r.blocks, segmentBlocks))
	cached := w.recall(r)
	files := runReader{files: r.files}
	defer files.close()
	for i, blocks := range parts {
		s := segment{run: r, blocks: blocks, last: i == len(parts)-1}
		if len(cached) == len(parts) {
			s.cached = &cached[i]
		} else {
			size := 0
			for _, n := range blocks {
				size += n
			}
			s.raw = make([]byte, size)
			s.err = files.fill(s.raw)
		}
		if !yield(s) || s.err != nil {
			return false
		}
	}
	return true
}

func (w *dataWriter) recall(r *run) []tree.Content {
	if w.cache == nil || w.refresh {
		return nil
	}
	digests, _ := w.cache.Recall(r.key(w.z))
	var blobs []tree.Content
	for digest := range slices.Chunk(digests, sha256.Size) {
		if blob, ok := w.cache.Get(lock.Digest(digest)); ok {
			blobs = append(blobs, blob)
		}
	}
	return blobs
}

// pack runs on the workers.
func (w *dataWriter) pack(s segment) (segment, error) {
	if s.err != nil {
		return s, s.err
	}
	if s.cached != nil {
		s.packed = make([]byte, s.cached.Size)
		err := cache.Consume(*s.cached, func(r io.Reader) error {
			_, err := io.ReadFull(r, s.packed)
			return err
		})
		if err != nil {
			return s, errCachedBlocks
		}
		return s, nil
	}
	s.packed = make([]byte, 0, len(s.raw)/2)
	for _, n := range s.blocks {
		at := len(s.packed)
		var stored bool
		s.packed, stored = w.z.appendBlock(append(s.packed, 0, 0, 0, 0), s.raw[:n])
		word := uint32(len(s.packed) - at - 4)
		if stored {
			word |= blockStored
		}
		le.PutUint32(s.packed[at:], word)
		s.raw = s.raw[n:]
	}
	s.raw = nil
	if w.cache == nil {
		return s, nil
	}
	blob, err := w.cache.Put(bytes.NewReader(s.packed))
	s.digest = blob.SHA256
	return s, err
}

func (w *dataWriter) emit(s segment) error {
	for b := s.packed; len(b) > 0; {
		word := le.Uint32(b)
		size := word &^ blockStored
		start := w.out.write(b[4:][:size])
		b = b[4+size:]
		if s.run.packed {
			w.fragments = append(w.fragments, fragment{Start: start, Size: word})
			continue
		}
		f := s.run.files[0]
		if len(f.sizes) == 0 {
			f.start = start
		}
		f.sizes = append(f.sizes, word)
	}
	if w.out.err != nil || w.cache == nil || s.cached != nil {
		return w.out.err
	}
	// Only with the last segment has the source's digest been checked, so only then
	// may the cache vouch for any of them.
	if w.digests = append(w.digests, s.digest[:]...); !s.last {
		return nil
	}
	digests := w.digests
	w.digests = nil
	return w.cache.Remember(s.run.key(w.z), digests)
}
