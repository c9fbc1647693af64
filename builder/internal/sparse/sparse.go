// Package sparse holds a disk or a file system as a value: a size, and the few
// places that are not zero. Writers of formats take one, so empty space costs
// nothing and no format passes through another.
package sparse

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"sort"
)

// Image is Size bytes, zero wherever nothing was put. It may be read from many
// goroutines.
type Image struct {
	Size    int64
	extents []extent
}

type extent struct {
	start int64
	data  *io.SectionReader
}

func (e extent) end() int64 { return e.start + e.data.Size() }

// Put places data at an offset. It panics on an overlap or beyond the end, which
// only a wrong layout can cause.
func (im *Image) Put(at int64, data *io.SectionReader) {
	if data.Size() == 0 {
		return
	}
	e, i := extent{at, data}, im.after(at)
	if at < 0 || e.end() > im.Size || i < len(im.extents) && im.extents[i].start < e.end() {
		panic(fmt.Sprintf("sparse: no room for %d bytes at %d", data.Size(), at))
	}
	im.extents = slices.Insert(im.extents, i, e)
}

// PutBytes places b, which must not change afterwards.
func (im *Image) PutBytes(at int64, b []byte) {
	im.Put(at, io.NewSectionReader(bytes.NewReader(b), 0, int64(len(b))))
}

// PutImage places the parts of another image.
func (im *Image) PutImage(at int64, other Image) {
	for _, e := range other.extents {
		im.Put(at+e.start, e.data)
	}
}

// Extents yields what was put, with its offset, in order.
func (im Image) Extents() iter.Seq2[int64, *io.SectionReader] {
	return func(yield func(int64, *io.SectionReader) bool) {
		for _, e := range im.extents {
			if !yield(e.start, e.data) {
				return
			}
		}
	}
}

// after returns the index of the first extent that ends after an offset.
func (im Image) after(offset int64) int {
	return sort.Search(len(im.extents), func(i int) bool { return im.extents[i].end() > offset })
}

// ReadAt implements io.ReaderAt.
func (im Image) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, errors.New("sparse: negative offset")
	}
	n := min(int64(len(p)), max(im.Size-offset, 0))
	clear(p[:n])
	for _, e := range im.extents[im.after(offset):] {
		from, to := max(e.start, offset), min(e.end(), offset+n)
		if from >= to {
			break
		}
		if got, err := e.data.ReadAt(p[from-offset:to-offset], from-e.start); int64(got) < to-from {
			if errors.Is(err, io.EOF) {
				err = io.ErrUnexpectedEOF
			}
			return 0, err
		}
	}
	if n < int64(len(p)) {
		return int(n), io.EOF
	}
	return int(n), nil
}

// Empty reports whether nothing was put in the size bytes at an offset.
func (im Image) Empty(offset, size int64) bool {
	i := im.after(offset)
	return i == len(im.extents) || im.extents[i].start >= offset+size
}

// WriteFile writes the image into an empty file, leaving holes.
func (im Image) WriteFile(ctx context.Context, f *os.File) error {
	if err := f.Truncate(im.Size); err != nil {
		return err
	}
	return im.CopyTo(ctx, f)
}

// CopyTo writes what was put, each part at its offset, and nothing between.
func (im Image) CopyTo(ctx context.Context, w io.WriterAt) error {
	buf := make([]byte, 1<<20)
	for _, e := range im.extents {
		for at := e.start; at < e.end(); at += int64(len(buf)) {
			if err := ctx.Err(); err != nil {
				return err
			}
			part := buf[:min(int64(len(buf)), e.end()-at)]
			if _, err := im.ReadAt(part, at); err != nil {
				return err
			}
			if _, err := w.WriteAt(part, at); err != nil {
				return err
			}
		}
	}
	return nil
}
