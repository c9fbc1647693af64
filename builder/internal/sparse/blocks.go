package sparse

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/kiln/kiln/builder/internal/ordered"
)

// Block is a piece of an image with its compressed form.
type Block struct {
	Offset int64
	// Raw is valid only until emit returns.
	Raw, Packed []byte
	// Zero says that Raw is a whole block of zeros.
	Zero bool
}

// Compress cuts the image into blocks of a size (the last may be shorter), runs
// compress over them on all cores, and emits them in order. A block of zeros is
// compressed only once.
func (im Image) Compress(ctx context.Context, size int64, compress func(raw []byte) []byte, emit func(Block) error) error {
	zeros := make([]byte, size)
	packedZeros := compress(zeros)
	buffers := sync.Pool{New: func() any { return new(make([]byte, size)) }}
	type result struct {
		Block
		buffer *[]byte
	}
	return ordered.Map(ctx, ordered.Steps(im.Size, size), func(at int64) (result, error) {
		r := result{Block: Block{Offset: at, Raw: zeros, Packed: packedZeros, Zero: true}}
		if at+size <= im.Size && im.Empty(at, size) {
			return r, nil
		}
		r.buffer = buffers.Get().(*[]byte)
		r.Raw = (*r.buffer)[:min(size, im.Size-at)]
		if _, err := im.ReadAt(r.Raw, at); err != nil {
			return r, err
		}
		if r.Zero = bytes.Equal(r.Raw, zeros); !r.Zero {
			r.Packed = compress(r.Raw)
		}
		return r, nil
	}, func(r result) error {
		if r.buffer != nil {
			defer buffers.Put(r.buffer)
		}
		return emit(r.Block)
	})
}

// FromBlocks returns size bytes that are loaded when read, a block at a time.
// load is given a zeroed block to fill.
func FromBlocks(size, blockSize int64, load func(index int64, block []byte) error) *io.SectionReader {
	return io.NewSectionReader(&blockReader{load: load, block: make([]byte, blockSize), index: -1}, 0, size)
}

type blockReader struct {
	mu    sync.Mutex
	load  func(int64, []byte) error
	block []byte
	index int64
}

func (r *blockReader) ReadAt(p []byte, offset int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	size := int64(len(r.block))
	for n := 0; n < len(p); {
		at := offset + int64(n)
		if at/size != r.index {
			r.index = -1
			clear(r.block)
			if err := r.load(at/size, r.block); errors.Is(err, io.EOF) {
				return n, io.ErrUnexpectedEOF
			} else if err != nil {
				return n, err
			}
			r.index = at / size
		}
		n += copy(p[n:], r.block[at%size:])
	}
	return len(p), nil
}
