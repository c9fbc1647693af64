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

// piece is a block of a file, which unpacks to size bytes.
type piece struct {
	data []byte
	word uint32
	size uint64
}

// fetch returns the next block. A part of a fragment comes unpacked, as if stored.
func (f *fileReader) fetch() piece {
	var err error
	p := piece{size: min(f.left.Size, blockSize), word: blockStored}
	if p.size < blockSize && f.left.Fragment != none {
		frag := lookup[fragment](&f.cursor, f.fs.super.FragmentTable, f.left.Fragment)
		p.data, err = f.fs.sharedBlock(frag.Start, frag.Size)
		p.data = p.data[min(len(p.data), int(f.left.Offset)):]
		p.data = p.data[:min(uint64(len(p.data)), p.size)]
	} else {
		p.word = next[uint32](&f.cursor)
		p.data, err = f.fs.packed(f.left.Start, p.word)
		f.left.Start += uint64(p.word &^ blockStored)
	}
	f.fail(err)
	f.left.Size -= p.size
	return p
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
		f.unread = f.unpack(f.fetch())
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
// only the blocks that differ as they are stored.
func Equal(ctx context.Context, a, b tree.Content) (bool, error) {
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
		p, q := x.fetch(), y.fetch()
		same := p.word == q.word && bytes.Equal(p.data, q.data) || bytes.Equal(x.unpack(p), y.unpack(q))
		if err := cmp.Or(x.err, y.err, ctx.Err()); err != nil || !same {
			return false, err
		}
	}
	return true, nil
}
