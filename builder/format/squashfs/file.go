package squashfs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/kiln/kiln/layers/tree"
)

// file returns content whose block sizes follow at a cursor.
func (fs *reader) file(inode largeFileInode, sizes *cursor) tree.Content {
	return tree.Content{Size: int64(inode.Size), Open: func() (io.ReadCloser, error) {
		return &fileReader{left: inode, cursor: *sizes}, nil
	}}
}

type fileReader struct {
	cursor
	// left describes the part of the file that has not been fetched.
	left   largeFileInode
	unread []byte
}

// place is where size bytes of a file are: in a block of their own, or at an offset in a fragment.
type place struct {
	start, size  uint64
	word, offset uint32
	inFragment   bool
}

// advance returns the place of the next block.
func (f *fileReader) advance() place {
	at := place{size: min(f.left.Size, blockSize)}
	if at.size < blockSize && f.left.Fragment != none {
		frag := lookup[fragment](&f.cursor, f.fs.super.FragmentTable, f.left.Fragment)
		at.start, at.word, at.offset, at.inFragment = frag.Start, frag.Size, f.left.Offset, true
	} else {
		at.start, at.word = f.left.Start, next[uint32](&f.cursor)
		f.left.Start += uint64(at.word &^ blockStored)
	}
	f.left.Size -= at.size
	return at
}

// piece is a block of a file, which unpacks to size bytes.
type piece struct {
	data []byte
	word uint32
	size uint64
}

// fetch reads a block. A part of a fragment comes unpacked, as if stored.
func (f *fileReader) fetch(at place) piece {
	if !at.inFragment {
		data, err := f.fs.packed(at.start, at.word)
		f.fail(err)
		return piece{data, at.word, at.size}
	}
	data, err := f.fs.sharedBlock(at.start, at.word)
	f.fail(err)
	data = data[min(len(data), int(at.offset)):]
	return piece{data[:min(uint64(len(data)), at.size)], blockStored, at.size}
}

func (f *fileReader) unpack(p piece) []byte {
	b, err := f.fs.unpack(p.data, p.word)
	if f.fail(err); uint64(len(b)) != p.size {
		f.fail(errCorrupt)
	}
	return b
}

func (f *fileReader) Read(p []byte) (int, error) {
	if len(f.unread) == 0 && f.left.Size > 0 {
		f.unread = f.unpack(f.fetch(f.advance()))
	}
	if f.err != nil || len(f.unread) == 0 {
		return 0, cmp.Or(f.err, io.EOF)
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}

func (*fileReader) Close() error { return nil }

// Equal reports whether two files that Open listed hold the same bytes. It unpacks
// only the blocks that differ as they are stored, and does not read those for which
// shared knows that the two file systems have the same bytes at those offsets.
func Equal(ctx context.Context, a, b tree.Content, shared func(atA, atB, size int64) bool) (bool, error) {
	if a.Size != b.Size {
		return false, nil
	}
	ra, errA := a.Open()
	rb, errB := b.Open()
	x, okA := ra.(*fileReader)
	y, okB := rb.(*fileReader)
	if !okA || !okB {
		return false, cmp.Or(errA, errB, errors.New("not a file of a squashfs"))
	}
	for x.left.Size > 0 {
		m, n := x.advance(), y.advance()
		same := m.word == n.word && m.offset == n.offset && shared(int64(m.start), int64(n.start), int64(m.word&^blockStored))
		if !same {
			p, q := x.fetch(m), y.fetch(n)
			same = p.word == q.word && bytes.Equal(p.data, q.data) || bytes.Equal(x.unpack(p), y.unpack(q))
		}
		if err := cmp.Or(x.err, y.err, ctx.Err()); err != nil || !same {
			return false, err
		}
	}
	return true, nil
}
