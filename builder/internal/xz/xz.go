// Package xz reads xz streams as Debian writes them, as fast as xz itself. The
// fastest Go library, which is left the rare kinds, takes nearly twice as long.
package xz

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"hash/crc64"
	"io"
	"slices"
	"sync"

	library "github.com/xi2/xz"
)

// Magic begins a stream.
const Magic = "\xfd7zXZ\x00"

const (
	headerSize  = 12
	maxBlocks   = 1 << 20
	filterLZMA2 = 0x21
)

var (
	le, be     = binary.LittleEndian, binary.BigEndian
	errDamaged = errors.New("the xz stream is damaged")
	// A kernel has thousands of modules, each a stream of its own.
	decoders = sync.Pool{New: func() any { return new(chunks) }}
	checks   = map[byte]func() hash.Hash{
		1:  func() hash.Hash { return crc32.NewIEEE() },
		4:  func() hash.Hash { return crc64.New(crc64.MakeTable(crc64.ECMA)) },
		10: sha256.New,
	}
)

// Read hands use the content of the streams in r. It refuses a window of more than maxWindow bytes.
func Read(r *bufio.Reader, maxWindow uint32, use func(io.Reader) error) error {
	z := &reader{in: counter{r: r}, maxWindow: maxWindow, chunks: decoders.Get().(*chunks)}
	defer decoders.Put(z.chunks)
	z.step = z.startStream
	return use(z)
}

type reader struct {
	in        counter
	maxWindow uint32
	chunks    *chunks
	// step reads the next part of the stream, and says which step follows.
	step  func() error
	ready []byte
	err   error
	// rest, if not nil, has taken over.
	rest io.Reader

	flags [2]byte
	block block
	// records are what the index must say of the blocks so far.
	records []byte
	blocks  uint64
}

type block struct {
	start, dataStart, size uint64
	// stated are the coded and the plain size, or nil where the header has none.
	stated [2]*uint64
	check  hash.Hash
}

type counter struct {
	r *bufio.Reader
	n uint64
}

// Read takes any end for an early one.
func (c *counter) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	if c.n += uint64(n); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (c *counter) take(n int) ([]byte, error) {
	b := make([]byte, n)
	_, err := io.ReadFull(c, b)
	return b, err
}

// expect reads bytes that can be only one thing.
func (c *counter) expect(want []byte) error {
	got, err := c.take(len(want))
	if err == nil && !bytes.Equal(got, want) {
		return errDamaged
	}
	return err
}

func (z *reader) Read(p []byte) (int, error) {
	for len(z.ready) == 0 {
		if z.err != nil {
			return 0, z.err
		} else if z.rest != nil {
			return z.rest.Read(p)
		}
		z.err = z.step()
	}
	n := copy(p, z.ready)
	z.ready = z.ready[n:]
	return n, nil
}

func sealed(b []byte) []byte { return le.AppendUint32(slices.Clip(b), crc32.ChecksumIEEE(b)) }

func (z *reader) startStream() (err error) {
	head, _ := z.in.r.Peek(headerSize + 2)
	// The library has the filters for machine code, and the words for a header that is wrong.
	if len(head) < headerSize+2 || head[6] != 0 || checks[head[7]] == nil || head[headerSize+1]&3 != 0 {
		z.rest, err = library.NewReader(z.in.r, z.maxWindow)
		return err
	}
	z.flags, z.records, z.blocks, z.step = [2]byte(head[6:]), nil, 0, z.startBlock
	return z.in.expect(append([]byte(Magic), sealed(z.flags[:])...))
}

func (z *reader) startBlock() error {
	z.block = block{start: z.in.n, check: checks[z.flags[1]]()}
	size, err := z.in.take(1)
	if err != nil {
		return err
	} else if size[0] == 0 {
		return z.endStream()
	}
	head, err := z.in.take(int(size[0])*4 - 1)
	if err != nil {
		return err
	}
	if err := z.in.expect(sealed(append(size, head...))[len(head)+1:]); err != nil {
		return err
	}
	flags, fields := head[0], head[1:]
	for i, present := range []byte{0x40, 0x80} {
		if flags&present != 0 {
			stated, n := binary.Uvarint(fields)
			if n <= 0 {
				return errDamaged
			}
			z.block.stated[i], fields = &stated, fields[n:]
		}
	}
	if flags&0x3f != 0 || len(fields) < 3 || fields[0] != filterLZMA2 || fields[1] != 1 || len(bytes.Trim(fields[3:], "\x00")) > 0 {
		return errors.New("the xz stream has an unknown filter, or changes its filters midway; compress it again with xz's defaults")
	}
	window := uint64(2|fields[2]&1) << (min(fields[2], 40)/2 + 11)
	if window > uint64(z.maxWindow) {
		return fmt.Errorf("%w of %d MiB", library.ErrMemlimit, z.maxWindow>>20)
	}
	z.chunks.begin(int(window))
	z.block.dataStart, z.step = z.in.n, z.readChunk
	return nil
}

func (z *reader) readChunk() error {
	data, err := z.chunks.next(&z.in)
	if err != nil {
		return err
	} else if data == nil {
		return z.endBlock()
	}
	z.block.check.Write(data)
	z.block.size += uint64(len(data))
	z.ready = data
	return nil
}

func (z *reader) endBlock() error {
	b := z.block
	for i, size := range []uint64{z.in.n - b.dataStart, b.size} {
		if b.stated[i] != nil && *b.stated[i] != size {
			return errDamaged
		}
	}
	sum, length := b.check.Sum(nil), z.in.n-b.start
	if len(sum) < sha256.Size {
		slices.Reverse(sum)
	}
	z.records = binary.AppendUvarint(binary.AppendUvarint(z.records, length+uint64(len(sum))), b.size)
	if z.blocks++; z.blocks > maxBlocks {
		return fmt.Errorf("an xz stream may have at most %d blocks", maxBlocks)
	}
	z.step = z.startBlock
	return z.in.expect(append(make([]byte, -length&3), sum...))
}

// endStream follows the index's first byte.
func (z *reader) endStream() error {
	index := append(binary.AppendUvarint([]byte{0}, z.blocks), z.records...)
	index = sealed(append(index, make([]byte, -len(index)&3)...))
	footer := sealed(append(le.AppendUint32(nil, uint32(len(index)/4-1)), z.flags[:]...))
	z.step = z.betweenStreams
	return z.in.expect(slices.Concat(index[1:], footer[6:], footer[:6], []byte("YZ")))
}

func (z *reader) betweenStreams() error {
	next, err := z.in.r.Peek(1)
	if err != nil {
		return err
	} else if next[0] == 0 {
		return z.in.expect(make([]byte, 4))
	}
	z.step = z.startStream
	return nil
}
