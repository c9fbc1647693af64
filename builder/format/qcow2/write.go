// Package qcow2 writes and reads QEMU's disk format. It writes version 3 with
// deflate and no optional feature, which QEMU has read since 1.1.
package qcow2

import (
	"context"
	"encoding/binary"
	"io"

	"github.com/kiln/kiln/builder/internal/deflate"
	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/osimage"
)

var be = binary.BigEndian

// Magic begins the file.
const Magic = "QFI\xfb"

const (
	clusterBits = 16
	cluster     = 1 << clusterBits
	// tableEntries and blockCounts are how many offsets and reference counts fill a cluster.
	tableEntries = cluster / 8
	blockCounts  = cluster / 2

	flagCopied     = 1 << 63 // The cluster has one reference, so it can be written in place.
	flagCompressed = 1 << 62
	flagZero       = 1
	offsetMask     = 1<<56 - 512
	// sectorsShift is where a compressed cluster's entry keeps its length.
	sectorsShift = 62 - (clusterBits - 8)
)

type header struct {
	Magic                 [4]byte
	Version               uint32
	BackingFile           uint64
	_, ClusterBits        uint32
	Size                  uint64
	Encryption, L1Size    uint32
	L1, Refcounts         uint64
	RefcountClusters, _   uint32
	_, Incompatible, _, _ uint64
	RefcountOrder, Length uint32
}

// Write writes a disk of the given capacity that begins with an image of whole clusters.
func Write(ctx context.Context, w io.WriterAt, im sparse.Image, capacity int64) error {
	f := file{w: w, counts: []uint16{1}}
	l2 := make([][]uint64, clusters(clusters(capacity)*8))
	err := im.Compress(ctx, cluster, deflate.Stream, func(b sparse.Block) error {
		if b.Zero {
			return nil
		}
		i := b.Offset / cluster
		if l2[i/tableEntries] == nil {
			l2[i/tableEntries] = make([]uint64, tableEntries)
		}
		entry := &l2[i/tableEntries][i%tableEntries]
		// A small saving is not worth unpacking the cluster at every read.
		if len(b.Packed) < len(b.Raw)*7/8 {
			*entry = f.addCompressed(b.Packed)
		} else {
			*entry = f.add(b.Raw) | flagCopied
		}
		return f.err
	})
	if err != nil {
		return err
	}

	l1 := make([]uint64, len(l2))
	for i, table := range l2 {
		if table != nil {
			l1[i] = f.add(record.Encode(be, table)) | flagCopied
		}
	}
	h := header{
		Magic: [4]byte([]byte(Magic)), Version: 3, ClusterBits: clusterBits, Size: uint64(capacity),
		L1Size: uint32(len(l1)), L1: f.add(record.Encode(be, l1)), RefcountOrder: 4, Length: uint32(binary.Size(header{})),
	}
	h.Refcounts, h.RefcountClusters = f.addRefcounts()
	f.writeAt(record.Encode(be, h), 0)
	return f.err
}

func clusters(size int64) int64 { return osimage.RoundUp(size, cluster) / cluster }

// file hands out clusters, counts the references to each, and keeps the first error.
type file struct {
	w      io.WriterAt
	counts []uint16
	// packed is where the last compressed cluster ended.
	packed int64
	err    error
}

func (f *file) end() int64 { return int64(len(f.counts)) * cluster }

func (f *file) writeAt(b []byte, at int64) {
	if f.err == nil {
		_, f.err = f.w.WriteAt(b, at)
	}
}

func (f *file) refer(at, size int64) {
	for int64(len(f.counts)) < clusters(at+size) {
		f.counts = append(f.counts, 0)
	}
	for i := at / cluster; i < clusters(at+size); i++ {
		f.counts[i]++
	}
}

// add writes b to new clusters and returns their offset.
func (f *file) add(b []byte) uint64 {
	at := f.end()
	f.refer(at, int64(len(b)))
	f.writeAt(b, at)
	return uint64(at)
}

// addCompressed writes b after the last compressed cluster if there is room, and
// returns its table entry.
func (f *file) addCompressed(b []byte) uint64 {
	size := int64(len(b))
	if limit := osimage.RoundUp(f.packed, cluster); f.packed+size > limit && limit != f.end() {
		f.packed = f.end()
	}
	at := f.packed
	f.packed += size
	f.refer(at, size)
	f.writeAt(b, at)
	return flagCompressed | uint64((at+size-1)/512-at/512)<<sectorsShift | uint64(at)
}

// addRefcounts ends the file with the counts and the table that finds them. Both
// must count themselves.
func (f *file) addRefcounts() (offset uint64, tableClusters uint32) {
	used := int64(len(f.counts))
	blocks := int64(1)
	for (used + blocks + clusters(blocks*8)) > blocks*blockCounts {
		blocks++
	}
	table := make([]uint64, blocks)
	for i := range table {
		table[i] = uint64(used+int64(i)) * cluster
	}
	f.refer(used*cluster, (blocks+clusters(blocks*8))*cluster)
	f.writeAt(record.Encode(be, f.counts), used*cluster)
	f.writeAt(record.Pad(record.Encode(be, table), cluster), (used+blocks)*cluster)
	return uint64(used+blocks) * cluster, uint32(clusters(blocks * 8))
}
