// Package squashfs writes and reads the root file system.
package squashfs

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"time"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

// A page fault unpacks a whole block, and large Go programs fault all over their
// files. 128 KiB is the kernel's read-around, so a fault unpacks little it would
// not have read anyway.
const (
	blockLog  = 17
	blockSize = 1 << blockLog
)

// Options are the settings of Write.
type Options struct {
	// Time stamps every entry.
	Time time.Time
	// Cache, if not nil, keeps compressed blocks between builds. It never changes
	// the result.
	Cache *cache.Cache
}

// Write writes entries, parents first, as a zstd squashfs at the start of w. It
// returns the size, which is padded to whole dm-verity blocks.
func Write(ctx context.Context, w io.WriterAt, entries []tree.Entry, o Options) (int64, error) {
	files, err := newFileTree(entries)
	if err != nil {
		return 0, err
	}
	z, err := newCompressor()
	if err != nil {
		return 0, err
	}
	size, err := files.write(ctx, w, dataWriter{z: z, cache: o.Cache}, o.Time)
	if errors.Is(err, errCachedBlocks) {
		// Where one entry is damaged, more may be. One pass replaces them all.
		return files.write(ctx, w, dataWriter{z: z, cache: o.Cache, refresh: true}, o.Time)
	}
	return size, err
}

func (files fileTree) write(ctx context.Context, w io.WriterAt, data dataWriter, at time.Time) (int64, error) {
	out := &output{buf: bufio.NewWriterSize(io.NewOffsetWriter(w, superblockSize), blockSize), size: superblockSize}
	z := data.z
	data.out = out
	if err := data.write(ctx, planRuns(files.inodes)); err != nil {
		return 0, err
	}

	stamp := uint32(min(max(at.Unix(), 0), math.MaxUint32))
	tables := tableWriter{inodes: metadata{z: z}, dirs: metadata{z: z}, time: stamp, ids: files.ids}
	tables.writeDir(files.root, uint32(len(files.inodes)+1))
	super := superblock{
		Magic: [4]byte([]byte(Magic)), Major: 4, Time: stamp, Compressor: compressorZstd, BlockSize: blockSize, BlockLog: blockLog,
		Flags: flagDuplicates | flagNoXattrs, XattrTable: noTable, ExportTable: noTable, Root: uint64(files.root.ref),
		Inodes: uint32(len(files.inodes)), Fragments: uint32(len(data.fragments)), IDs: uint16(len(files.ids)),
	}
	super.InodeTable = out.write(tables.inodes.finish())
	super.DirectoryTable = out.write(tables.dirs.finish())
	super.FragmentTable = out.writeTable(z, encode(data.fragments))
	super.IDTable = out.writeTable(z, encode(files.ids))
	super.Size = out.size
	out.write(make([]byte, -out.size&(osimage.BlockSize-1)))
	if out.err != nil {
		return 0, out.err
	}
	if err := out.buf.Flush(); err != nil {
		return 0, err
	}
	_, err := w.WriteAt(encode(super), 0)
	return int64(out.size), err
}

// output counts what is written, and keeps the first error.
type output struct {
	buf  *bufio.Writer
	size uint64
	err  error
}

// write returns where b starts.
func (o *output) write(b []byte) uint64 {
	if o.err == nil {
		_, o.err = o.buf.Write(b)
	}
	o.size += uint64(len(b))
	return o.size - uint64(len(b))
}

// writeTable writes metadata blocks and then their offsets, and returns where those start.
func (o *output) writeTable(z compressor, table []byte) uint64 {
	var starts []uint64
	for part := range slices.Chunk(table, metadataSize) {
		block := metadata{z: z}
		block.write(part)
		starts = append(starts, o.write(block.finish()))
	}
	return o.write(encode(starts))
}
