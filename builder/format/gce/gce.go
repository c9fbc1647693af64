// Package gce writes the archive that Google Compute Engine imports: disk.raw, a
// whole number of GiB, sparse, in a gzip-compressed tar of the old GNU kind.
package gce

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/kiln/kiln/builder/internal/deflate"
	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/osimage"
)

// Magic begins the file.
const Magic = "\x1f\x8b\x08"

const member = "disk.raw"

// Write writes the archive. Its parts are compressed on all cores but form one
// gzip member, since not every reader takes several.
func Write(ctx context.Context, w io.Writer, disk sparse.Image, stamp time.Time) error {
	disk.Size = osimage.RoundUp(disk.Size, osimage.GiB)
	spans := pieces(disk)
	head, err := header(spans, stamp)
	if err != nil {
		return err
	}
	archive := sparse.Image{Size: int64(len(head))}
	archive.PutBytes(0, head)
	for _, s := range spans {
		archive.Size += s.Size
		archive.Put(archive.Size-s.Size, io.NewSectionReader(disk, s.Start, s.Size))
	}
	const tarEnd, tarRecord = 1024, 10240
	archive.Size = osimage.RoundUp(archive.Size+tarEnd, tarRecord)

	out, sum := bufio.NewWriter(w), crc32.NewIEEE()
	_, _ = out.WriteString(Magic + "\x00\x00\x00\x00\x00\x00\x03") // No name, no time, Unix. Flush reports errors.
	err = archive.Compress(ctx, osimage.MiB, deflate.Part, func(b sparse.Block) error {
		sum.Write(b.Raw)
		_, err := out.Write(b.Packed)
		return err
	})
	if err != nil {
		return err
	}
	end := binary.LittleEndian.AppendUint32(deflate.Stream(nil), sum.Sum32())
	_, _ = out.Write(binary.LittleEndian.AppendUint32(end, uint32(archive.Size)))
	return out.Flush()
}

// Open returns the disk in an archive.
func Open(r io.Reader) (io.ReadCloser, error) {
	z, err := gzip.NewReader(r)
	if err != nil {
		return nil, err
	}
	archive := tar.NewReader(z)
	if h, err := archive.Next(); err != nil || h.Name != member {
		return nil, fmt.Errorf("it is not a tar archive of %s", member)
	}
	return io.NopCloser(archive), nil
}
