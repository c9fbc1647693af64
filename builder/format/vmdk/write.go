// Package vmdk writes and reads stream-optimised VMDK, the form that vSphere and
// AWS import.
package vmdk

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"hash/adler32"
	"io"
	"math"
	"slices"

	"github.com/kiln/kiln/builder/internal/deflate"
	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

var le = binary.LittleEndian

// Magic begins the file.
const Magic = "KDMV"

const (
	sector       = osimage.SectorSize
	grain        = 128 * sector
	tableEntries = 512
	maxCapacity  = 2040 * osimage.GiB

	flagNewlineTest = 1
	flagsStream     = 1<<16 | 1<<17 // Compressed grains, and markers.
	directoryAtEnd  = math.MaxUint64
)

const (
	markerEnd = iota
	markerTable
	markerDirectory
	markerFooter
)

// header counts in sectors.
type header struct {
	Magic                                       [4]byte
	Version, Flags                              uint32
	Capacity, Grain, Descriptor, DescriptorSize uint64
	TableEntries                                uint32
	_, Directory, Overhead                      uint64
	_                                           byte
	Newlines                                    [4]byte
	Compression                                 uint16
}

// grainHeader precedes a grain's zlib stream, and with Size 0 begins a marker.
type grainHeader struct {
	Sector uint64
	Size   uint32
}

// Write writes a disk of the given capacity that begins with an image of whole grains.
func Write(ctx context.Context, w io.Writer, im sparse.Image, capacity int64, id osimage.GUID) error {
	if capacity > maxCapacity {
		return manifests.Inputf("a VMDK holds at most %dGiB; lower image.disk.size", maxCapacity/osimage.GiB)
	}
	h := header{
		Magic: [4]byte([]byte(Magic)), Version: 3, Flags: flagNewlineTest | flagsStream, Newlines: [4]byte([]byte("\n \r\n")),
		Capacity: uint64(capacity / sector), Grain: grain / sector, TableEntries: tableEntries, Compression: 1,
		Descriptor: 1, DescriptorSize: 2, Directory: directoryAtEnd, Overhead: grain / sector,
	}
	s := stream{out: bufio.NewWriterSize(w, osimage.MiB)}
	s.write(record.Pad(append(record.Pad(record.Encode(le, h), sector), descriptor(h.Capacity, id)...), grain))

	var (
		directory = make([]uint32, osimage.RoundUp(capacity, grain*tableEntries)/(grain*tableEntries))
		table     [tableEntries]uint32
	)
	err := im.Compress(ctx, grain, compress, func(b sparse.Block) error {
		i := b.Offset / grain
		if !b.Zero {
			table[i%tableEntries] = s.write(record.Encode(le, grainHeader{uint64(b.Offset / sector), uint32(len(b.Packed))}), b.Packed)
		}
		if complete := (i+1)%tableEntries == 0 || b.Offset+grain >= im.Size; complete && table != [tableEntries]uint32{} {
			directory[i/tableEntries] = s.writeMarked(markerTable, record.Encode(le, table[:]))
			clear(table[:])
		}
		return s.err
	})
	if err != nil {
		return err
	}
	h.Directory = uint64(s.writeMarked(markerDirectory, record.Encode(le, directory)))
	s.writeMarked(markerFooter, record.Encode(le, h))
	s.writeMarked(markerEnd, nil)
	return s.out.Flush()
}

func descriptor(sectors uint64, id osimage.GUID) string {
	// The tools version says that the guest manages its own.
	return fmt.Sprintf(`# Disk DescriptorFile
version=1
CID=%x
parentCID=ffffffff
createType="streamOptimized"

# Extent description
RW %d SPARSE "kiln.vmdk"

# The Disk Data Base
#DDB

ddb.adapterType = "lsilogic"
ddb.geometry.cylinders = "%d"
ddb.geometry.heads = "255"
ddb.geometry.sectors = "63"
ddb.toolsVersion = "2147483647"
ddb.virtualHWVersion = "4"
`, id[:4], sectors, min(sectors/(255*63), 65535))
}

// compress wraps deflate as zlib does.
func compress(raw []byte) []byte {
	return binary.BigEndian.AppendUint32(append([]byte{0x78, 0x01}, deflate.Stream(raw)...), adler32.Checksum(raw))
}

// stream writes whole sectors, and keeps the first error.
type stream struct {
	out     *bufio.Writer
	sectors uint32
	err     error
}

// write returns the sector at which the parts start.
func (s *stream) write(parts ...[]byte) uint32 {
	b, at := record.Pad(slices.Concat(parts...), sector), s.sectors
	_, s.err = s.out.Write(b)
	s.sectors += uint32(len(b) / sector)
	return at
}

func (s *stream) writeMarked(marker uint32, b []byte) uint32 {
	b = record.Pad(b, sector)
	s.write(record.Encode(le, grainHeader{Sector: uint64(len(b) / sector)}), record.Encode(le, marker))
	return s.write(b)
}
