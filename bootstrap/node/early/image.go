package early

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"

	"github.com/kiln/kiln/bootstrap/node/internal/block"
	"github.com/kiln/kiln/builder/osimage"
)

const edge = block.Edge

// packedImage is a raw disk, compressed.
type packedImage struct {
	path string
	sum  [sha256.Size]byte
	size int64
}

func (p packedImage) verify() error {
	f, err := os.Open(p.path)
	if err != nil {
		return err
	}
	defer f.Close()
	h := sha256.New()
	if _, err = io.CopyBuffer(h, struct{ io.Reader }{f}, make([]byte, osimage.MiB)); err == nil && !bytes.Equal(h.Sum(nil), p.sum[:]) {
		err = errors.New("its image has the wrong checksum")
	}
	if err != nil {
		return fmt.Errorf("the installer's medium is damaged, so no disk was touched; write it again: %w", err)
	}
	return nil
}

func (p packedImage) length() int64 { return p.size }

func (p packedImage) writeTo(s storage, diskSize int64) error {
	f, err := os.Open(p.path)
	if err != nil {
		return err
	}
	defer f.Close()
	raw, err := zstd.NewReader(f)
	if err != nil {
		return err
	}
	defer raw.Close()
	return writeTableLast(s, diskSize, func(w io.WriterAt) error {
		_, err := io.CopyN(io.NewOffsetWriter(w, 0), raw, p.size)
		return err
	})
}

// unfinished is the first MiB of a disk while it is being installed to.
func unfinished() []byte {
	head := make([]byte, osimage.MiB)
	copy(head, "Kiln's installer has not finished writing this disk.\n")
	return head
}

// writeTableLast holds back the first MiB of what write writes, so that a disk
// which is only half written does not boot, neither the old system nor the new.
func writeTableLast(s storage, diskSize int64, write func(io.WriterAt) error) error {
	for _, offset := range []int64{0, diskSize - edge} {
		if _, err := s.WriteAt(make([]byte, edge), offset); err != nil {
			return err
		}
	}
	if err := s.Sync(); err != nil {
		return err
	}
	if err := update(s, unfinished()[:osimage.SectorSize], 0); err != nil {
		return err
	}
	w := headless{s, make([]byte, osimage.MiB)}
	if err := write(w); err != nil {
		return err
	}
	if err := s.Sync(); err != nil {
		return err
	}
	return update(s, w.head, 0)
}

type headless struct {
	rest io.WriterAt
	head []byte
}

func (h headless) WriteAt(p []byte, at int64) (int, error) {
	kept := copy(h.head[min(at, osimage.MiB):], p)
	if kept == len(p) {
		return kept, nil
	}
	n, err := h.rest.WriteAt(p[kept:], at+int64(kept))
	return kept + n, err
}

// checkBlank takes what an unfinished installation left for nobody's data.
func checkBlank(disk io.ReaderAt, size int64) error {
	head := make([]byte, osimage.MiB)
	if _, err := disk.ReadAt(head, 0); err == nil && bytes.Equal(head, unfinished()) {
		return block.CheckBlank(disk, osimage.Span{Start: size - edge, Size: edge})
	}
	return block.CheckBlank(disk, block.Samples(size)...)
}
