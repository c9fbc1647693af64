package osimage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"
	"strings"
	"unicode/utf16"
)

// Table is a GUID partition table.
type Table struct {
	Disk       GUID
	Partitions []Partition
}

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
	gptEntriesBytes = gptEntries * 128
	gptHeaderBytes  = 92
	gptSignature    = "EFI PART"
)

type gptHeader struct {
	Signature                         [8]byte
	Revision, Size, CRC, _            uint32
	Self, Other, FirstFree, LastFree  uint64
	Disk                              GUID
	Entries                           uint64
	EntryCount, EntrySize, EntriesCRC uint32
}

type gptEntry struct {
	Type, GUID              GUID
	First, Last, Attributes uint64
	Name                    [36]uint16
}

// Encode returns the first and the last bytes of a disk of the given size and
// logical sector size. To survive a power cut, write and flush tail before head.
func (t Table) Encode(diskSize, sector int64) (head, tail []byte) {
	entries := make([]byte, 0, gptEntriesBytes)
	for _, p := range t.Partitions {
		e := gptEntry{Type: p.Type.EFI(), GUID: p.GUID.EFI(), Attributes: p.Attributes}
		if p.Type != (GUID{}) {
			e.First, e.Last = uint64(p.Start/sector), uint64(p.End()/sector-1)
		}
		copy(e.Name[:], utf16.Encode([]rune(p.Label)))
		entries, _ = binary.Append(entries, binary.LittleEndian, e) // Fixed-size values always encode.
	}
	entries = entries[:gptEntriesBytes]

	last, span := uint64(diskSize/sector-1), uint64(gptEntriesBytes/sector)
	header := func(self, other, at uint64) []byte {
		b := make([]byte, sector)
		_, _ = binary.Encode(b, binary.LittleEndian, gptHeader{
			Signature: [8]byte([]byte(gptSignature)), Revision: 1 << 16, Size: gptHeaderBytes,
			Self: self, Other: other, FirstFree: 2 + span, LastFree: last - span - 1, Disk: t.Disk.EFI(),
			Entries: at, EntryCount: gptEntries, EntrySize: gptEntriesBytes / gptEntries, EntriesCRC: crc32.ChecksumIEEE(entries),
		})
		binary.LittleEndian.PutUint32(b[16:], crc32.ChecksumIEEE(b[:gptHeaderBytes]))
		return b
	}

	mbr := make([]byte, sector)
	copy(mbr[446:], []byte{0, 0, 2, 0, 0xee, 0xff, 0xff, 0xff, 1, 0, 0, 0})
	binary.LittleEndian.PutUint32(mbr[458:], uint32(min(last, math.MaxUint32)))
	copy(mbr[510:], []byte{0x55, 0xaa})
	return slices.Concat(mbr, header(1, last, 2), entries), slices.Concat(entries, header(last, 1, last-span))
}

// ReadTable reads a disk's table, from the copy at its end if the first is damaged.
func ReadTable(disk io.ReaderAt, diskSize, sector int64) (Table, error) {
	if diskSize < 3*sector+2*gptEntriesBytes {
		return Table{}, ErrNoTable
	}
	t, err := readTable(disk, diskSize, sector, 1)
	if errors.Is(err, ErrNoTable) {
		return readTable(disk, diskSize, sector, diskSize/sector-1)
	}
	return t, err
}

func readTable(disk io.ReaderAt, diskSize, sector, at int64) (Table, error) {
	raw := make([]byte, gptHeaderBytes)
	if _, err := disk.ReadAt(raw, at*sector); err != nil {
		return Table{}, fmt.Errorf("reading the partition table: %w", err)
	}
	var h gptHeader
	_, _ = binary.Decode(raw, binary.LittleEndian, &h) // The sizes match.
	clear(raw[16:20])
	if string(h.Signature[:]) != gptSignature || h.CRC != crc32.ChecksumIEEE(raw) ||
		h.EntryCount > gptEntries || h.EntrySize != gptEntriesBytes/gptEntries || h.Entries > uint64((diskSize-gptEntriesBytes)/sector) {
		return Table{}, ErrNoTable
	}
	raw = make([]byte, h.EntryCount*h.EntrySize)
	if _, err := disk.ReadAt(raw, int64(h.Entries)*sector); err != nil {
		return Table{}, fmt.Errorf("reading the partition table: %w", err)
	}
	entries := make([]gptEntry, h.EntryCount)
	if crc32.ChecksumIEEE(raw) != h.EntriesCRC || binary.Read(bytes.NewReader(raw), binary.LittleEndian, entries) != nil {
		return Table{}, ErrNoTable
	}
	for len(entries) > 0 && entries[len(entries)-1].Type == (GUID{}) {
		entries = entries[:len(entries)-1]
	}
	t := Table{Disk: h.Disk.EFI(), Partitions: make([]Partition, len(entries))}
	for i, e := range entries {
		if e.Type == (GUID{}) {
			continue
		}
		if e.First > e.Last || e.Last >= uint64(math.MaxInt64/sector) {
			return Table{}, ErrNoTable
		}
		label, _, _ := strings.Cut(string(utf16.Decode(e.Name[:])), "\x00")
		span := Span{int64(e.First) * sector, int64(e.Last-e.First+1) * sector}
		t.Partitions[i] = Partition{Type: e.Type.EFI(), GUID: e.GUID.EFI(), Label: label, Span: span, Attributes: e.Attributes}
	}
	return t, nil
}

// Find returns the partition with a GUID.
func (t Table) Find(guid GUID) (Partition, bool) {
	for _, p := range t.Partitions {
		if p.GUID == guid {
			return p, true
		}
	}
	return Partition{}, false
}
