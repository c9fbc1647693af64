package gce

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/osimage"
)

// Places in an old GNU header, which has room for four pieces of a sparse file.
const (
	atChecksum = 148
	atType     = 156
	atPieces   = 386
	atRealSize = 483
	maxPieces  = 4
	numberSize = 12
)

// pieces returns at most maxPieces spans that hold all the disk's data, the last of
// them empty and at the end, as GNU tar marks a final hole.
func pieces(disk sparse.Image) []osimage.Span {
	size := disk.Size
	for unit := int64(osimage.MiB); ; unit *= 2 {
		var spans []osimage.Span
		for at := int64(0); at < size; at += unit {
			switch last := len(spans) - 1; {
			case disk.Empty(at, unit):
			case last >= 0 && spans[last].End() == at:
				spans[last].Size += min(unit, size-at)
			default:
				spans = append(spans, osimage.Span{Start: at, Size: min(unit, size-at)})
			}
		}
		if len(spans) < maxPieces {
			return append(spans, osimage.Span{Start: size})
		}
	}
}

// header describes a sparse file, which archive/tar can read but not write.
func header(spans []osimage.Span, stamp time.Time) ([]byte, error) {
	h := tar.Header{Name: member, Mode: 0o644, ModTime: time.Unix(max(stamp.Unix(), 0), 0), Format: tar.FormatGNU}
	for _, s := range spans {
		h.Size += s.Size
	}
	var out bytes.Buffer
	if err := tar.NewWriter(&out).WriteHeader(&h); err != nil {
		return nil, err
	}
	b := out.Bytes()
	b[atType] = tar.TypeGNUSparse
	for i, s := range spans {
		copy(b[atPieces+2*numberSize*i:], append(number(s.Start), number(s.Size)...))
	}
	copy(b[atRealSize:], number(spans[len(spans)-1].End()))
	copy(b[atChecksum:], "        ")
	sum := 0
	for _, c := range b {
		sum += int(c)
	}
	copy(b[atChecksum:], fmt.Sprintf("%06o\x00", sum))
	return b, nil
}

// number is octal, or from 8 GiB binary.
func number(n int64) []byte {
	if n < 8*osimage.GiB {
		return fmt.Appendf(nil, "%011o\x00", n)
	}
	return binary.BigEndian.AppendUint64([]byte{0x80, 0, 0, 0}, uint64(n))
}
