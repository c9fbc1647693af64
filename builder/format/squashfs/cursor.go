package squashfs

import (
	"encoding/binary"
	"sync"

	"github.com/kiln/kiln/builder/internal/record"
)

// packed reads the block with a size word, as it is on disk.
func (fs *reader) packed(at uint64, word uint32) ([]byte, error) {
	size := word &^ blockStored
	if size == 0 || size > blockSize {
		return nil, errCorrupt
	}
	b := make([]byte, size)
	return b, record.Fill(fs.r, b, at)
}

func (fs *reader) unpack(b []byte, word uint32) ([]byte, error) {
	if word&blockStored != 0 {
		return b, nil
	}
	if b, err := fs.decoder.DecodeAll(b, nil); err == nil && len(b) > 0 {
		return b, nil
	}
	return nil, errCorrupt
}

// blockCache holds recent fragments and metadata blocks by their offset.
type blockCache struct {
	sync.Mutex
	blocks map[uint64][]byte
}

func (fs *reader) sharedBlock(at uint64, word uint32) ([]byte, error) {
	const keep = 128
	fs.blocks.Lock()
	defer fs.blocks.Unlock()
	if b, ok := fs.blocks.blocks[at]; ok {
		return b, nil
	}
	b, err := fs.packed(at, word)
	if err == nil {
		b, err = fs.unpack(b, word)
	}
	if err != nil {
		return nil, err
	}
	if len(fs.blocks.blocks)%keep == 0 {
		fs.blocks.blocks = map[uint64][]byte{}
	}
	fs.blocks.blocks[at] = b
	return b, nil
}

// cursor reads a stream of metadata. After an error, which it keeps, it gives zeros.
type cursor struct {
	fs *reader
	// block is the file offset of a metadata block, and offset a place in it.
	block  uint64
	offset int
	taken  int64
	err    error
}

func (fs *reader) cursor(table uint64, at ref) *cursor {
	return &cursor{fs: fs, block: table + uint64(at.block()), offset: int(at.offset())}
}

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *cursor) take(n int) (out []byte) {
	if n > metadataSize {
		c.fail(errCorrupt)
	}
	for len(out) < n && c.err == nil {
		header, err := record.Read[uint16](c.fs.r, le, c.block)
		c.fail(err)
		size := uint32(header &^ metadataStored)
		block, err := c.fs.sharedBlock(c.block+2, size|uint32(header/metadataStored)*blockStored)
		if c.fail(err); c.offset >= len(block) {
			c.fail(errCorrupt)
			break
		}
		part := block[c.offset:min(len(block), c.offset+n-len(out))]
		out, c.offset = append(out, part...), c.offset+len(part)
		if c.offset == len(block) {
			c.block, c.offset = c.block+2+uint64(size), 0
		}
	}
	c.taken += int64(n)
	return out
}

func next[T any](c *cursor) (v T) {
	_, _ = binary.Decode(c.take(binary.Size(v)), le, &v) // Too few bytes have set c.err.
	return v
}

// lookup reads an element of the fragment table or the id table, and leaves any error in c.
func lookup[T any](c *cursor, table uint64, index uint32) (v T) {
	at := uint64(index) * uint64(binary.Size(v))
	block, err := record.Read[uint64](c.fs.r, le, table+at/metadataSize*8)
	element := cursor{fs: c.fs, block: block, offset: int(at % metadataSize), err: err}
	v = next[T](&element)
	c.fail(element.err)
	return v
}
