// Package rawzst compresses a raw disk for zstd -d.
package rawzst

import (
	"bufio"
	"context"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/kiln/kiln/builder/internal/ordered"
	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/osimage"
)

// Magic begins the file.
const Magic = "\x28\xb5\x2f\xfd"

// Write writes one checksummed frame for each MiB of the disk.
func Write(ctx context.Context, w io.Writer, disk sparse.Image) error {
	z, err := zstd.NewWriter(nil, zstd.WithWindowSize(osimage.MiB), zstd.WithEncoderConcurrency(ordered.Workers()))
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	err = disk.Compress(ctx, osimage.MiB, func(raw []byte) []byte { return z.EncodeAll(raw, nil) }, func(b sparse.Block) error {
		_, err := out.Write(b.Packed)
		return err
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

// Open returns the disk in a file.
func Open(r io.Reader) (io.ReadCloser, error) {
	z, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(128*osimage.MiB))
	if err != nil {
		return nil, err
	}
	return z.IOReadCloser(), nil
}
