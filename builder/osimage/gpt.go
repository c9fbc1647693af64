package osimage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"

	"github.com/diskfs/go-diskfs/backend"
	"github.com/diskfs/go-diskfs/partition/gpt"
)

// Table is a GUID partition table.
type Table struct {
	Disk       GUID
	Partitions []Partition
	// Code shares the first sector with the table, so whoever writes the table must keep it.
	Code BootCode
}

// BootCode is what a BIOS runs.
type BootCode [440]byte

// Partition is one entry of a Table; its number is its index plus one.
type Partition struct {
	Type, GUID GUID
	Label      string
	Span
	Attributes uint64
}

// ErrNoTable says that a disk has no intact partition table.
var ErrNoTable = errors.New("no intact GUID partition table")

const (
	gptEntries      = 128
	gptEntriesBytes = gptEntries * gpt.PartitionEntrySize
)

// Encode returns the first and the last bytes of a disk of the given size and
// logical sector size. To survive a power cut, write and flush tail before head.
func (t Table) Encode(diskSize, sector int64) (head, tail []byte, err error) {
	table := gpt.Table{LogicalSectorSize: int(sector), GUID: t.Disk.String()}
	for i, p := range t.Partitions {
		table.Partitions = append(table.Partitions, &gpt.Partition{
			Index: i + 1, Type: gpt.Type(p.Type.String()), GUID: p.GUID.String(), Name: p.Label,
			Start: uint64(p.Start / sector), Size: uint64(p.Size), Attributes: p.Attributes,
		})
	}
	ends := diskEnds{head: make([]byte, 2*sector+gptEntriesBytes), tail: make([]byte, gptEntriesBytes+sector), size: diskSize / sector * sector}
	if err := table.Write(ends, diskSize); err != nil {
		return nil, nil, fmt.Errorf("encoding the partition table: %w", err)
	}
	copy(ends.head, t.Code[:])
	// go-diskfs' protective MBR lacks the CHS fields that UEFI prescribes, and its size wraps at 2 TiB.
	copy(ends.head[446:], []byte{0, 0, 2, 0, 0xee, 0xff, 0xff, 0xff, 1, 0, 0, 0})
	binary.LittleEndian.PutUint32(ends.head[458:], uint32(min(diskSize/sector-1, math.MaxUint32)))
	copy(ends.head[510:], []byte{0x55, 0xaa})
	return ends.head, ends.tail, nil
}

// diskEnds takes what go-diskfs writes. It calls no other method.
type diskEnds struct {
	backend.File
	head, tail []byte
	size       int64
}

func (d diskEnds) WriteAt(p []byte, at int64) (int, error) {
	if at < int64(len(d.head)) {
		return copy(d.head[at:], p), nil
	}
	return copy(d.tail[at-d.size+int64(len(d.tail)):], p), nil
}

// ReadTable reads a disk's table, from the copy at its end if the first is damaged.
func ReadTable(disk io.ReaderAt, diskSize, sector int64) (Table, error) {
	if diskSize < 3*sector+2*gptEntriesBytes {
		return Table{}, ErrNoTable
	}
	r := &tableReader{SectionReader: io.NewSectionReader(disk, 0, diskSize), sector: sector}
	table, err := gpt.Read(r, int(sector), int(sector))
	if err != nil && r.failure != nil {
		return Table{}, fmt.Errorf("reading the partition table: %w", r.failure)
	} else if err != nil {
		return Table{}, ErrNoTable
	}
	t := Table{Disk: MustGUID(table.GUID)}
	if _, err := disk.ReadAt(t.Code[:], 0); err != nil {
		return Table{}, fmt.Errorf("reading the partition table: %w", err)
	}
	for _, p := range table.Partitions {
		if p.Start > p.End || p.End >= uint64(math.MaxInt64/sector) {
			return Table{}, ErrNoTable
		}
		t.Partitions = append(t.Partitions, make([]Partition, p.Index-len(t.Partitions))...)
		t.Partitions[p.Index-1] = Partition{
			Type: MustGUID(string(p.Type)), GUID: MustGUID(p.GUID), Label: p.Name,
			Span: Span{int64(p.Start) * sector, int64(p.Size)}, Attributes: p.Attributes,
		}
	}
	return t, nil
}

// tableReader is a disk as go-diskfs reads it. It tells a failed read from a damaged table, which the library's errors do not.
type tableReader struct {
	*io.SectionReader
	sector  int64
	failure error
}

// ReadAt blanks a header whose entries are too many or lie outside the disk:
// go-diskfs allocates whatever a header asks for, and a node reads every disk that it is given.
func (r *tableReader) ReadAt(p []byte, at int64) (int, error) {
	n, err := r.SectionReader.ReadAt(p, at)
	if err != nil {
		r.failure = err
	}
	if h, le := p[max(0, n-int(r.sector)):n], binary.LittleEndian; len(h) == int(r.sector) && bytes.HasPrefix(h, []byte("EFI PART")) {
		start, count, size := le.Uint64(h[72:]), le.Uint32(h[80:]), le.Uint32(h[84:])
		if count > gptEntries || size != gpt.PartitionEntrySize || start > uint64((r.Size()-gptEntriesBytes)/r.sector) {
			clear(h)
		}
	}
	return n, err
}

func (*tableReader) Stat() (fs.FileInfo, error) { return nil, errors.ErrUnsupported }
func (*tableReader) Close() error               { return nil }

// Find returns the partition with a GUID.
func (t Table) Find(guid GUID) (Partition, bool) {
	for _, p := range t.Partitions {
		if p.GUID == guid {
			return p, true
		}
	}
	return Partition{}, false
}
