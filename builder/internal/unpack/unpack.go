// Package unpack reads streams and tar archives, however they are compressed.
package unpack

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/xi2/xz"

	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

// maxWindow bounds the memory that a compressed stream can ask for.
const maxWindow = 256 << 20

// Tar returns the entries of an archive in any form that Stream reads.
func Tar(archive tree.Content, origin string, store tree.Store) (entries []tree.Entry, err error) {
	err = cache.Consume(archive, func(raw io.Reader) error {
		return Stream(raw, func(r io.Reader) error {
			entries, err = tree.ReadTar(r, origin, store)
			return err
		})
	})
	return entries, err
}

// Stream hands use the content of a stream that is plain, gzip, zstd, xz or bzip2.
func Stream(raw io.Reader, use func(io.Reader) error) (err error) {
	in := bufio.NewReaderSize(raw, 64<<10)
	var r io.Reader = in
	switch magic, _ := in.Peek(6); {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		r, err = gzip.NewReader(in)
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")):
		r, err = xz.NewReader(in, maxWindow)
	case bytes.HasPrefix(magic, []byte("BZh")):
		r = bzip2.NewReader(in)
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		var z *zstd.Decoder
		if z, err = zstd.NewReader(in, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1)); err == nil {
			defer z.Close()
			r = z
		}
	}
	if err != nil {
		return err
	}
	return use(r)
}
