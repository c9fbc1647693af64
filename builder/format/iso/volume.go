package iso

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/bios"
)

var le, be = binary.LittleEndian, binary.BigEndian

const (
	payloadName = osimage.InstallerFile + ";1"
	espName     = "EFI.IMG;1"
	grubName    = "BIOS.IMG;1"

	sector = 2048
	// recordSize is that of a directory record without its name.
	recordSize = 33
)

// The volume has one directory, so its structures have fixed sectors.
const (
	primarySector = 16 + iota
	_             // El Torito's boot record.
	_             // The end of the descriptors.
	catalogSector
	littlePathSector
	bigPathSector
	rootSector
)

// descriptors returns the sectors from primarySector to rootSector.
func descriptors(size int64, grub, payload, esp osimage.Span, stamp time.Time) []byte {
	if stamp = stamp.UTC(); stamp.Year() < 1970 {
		stamp = time.Unix(0, 0).UTC()
	}
	const directory = 2
	root := osimage.Span{Start: rootSector * sector, Size: sector}
	self := dirRecord("\x00", root, directory, stamp)

	file := func(name string, at osimage.Span) []byte {
		if at.Size == 0 {
			return nil
		}
		return dirRecord(name, at, 0, stamp)
	}

	boot := make([]byte, 71)
	copy(boot, "\x00CD001\x01EL TORITO SPECIFICATION")
	var out []byte
	for _, b := range [][]byte{
		primary(size, self, stamp),
		le.AppendUint32(boot, catalogSector),
		[]byte("\xffCD001\x01"),
		catalog(grub, esp),
		pathTable(le),
		pathTable(be),
		slices.Concat(self, dirRecord("\x01", root, directory, stamp), file(grubName, grub), file(payloadName, payload), file(espName, esp)),
	} {
		out = append(out, record.Pad(b, sector)...)
	}
	return out
}

func primary(size int64, root []byte, stamp time.Time) []byte {
	b := make([]byte, sector)
	copy(b, "\x01CD001\x01")
	copy(b[8:], fmt.Sprintf("%-32s%-32s", "LINUX", osimage.InstallerVolume))
	copy(b[80:], both(uint32(size/sector)))
	copy(b[120:], slices.Concat(both(uint16(1)), both(uint16(1)), both(uint16(sector)), both(uint32(len(pathTable(le))))))
	le.PutUint32(b[140:], littlePathSector)
	be.PutUint32(b[148:], bigPathSector)
	copy(b[156:], root)
	copy(b[190:813], bytes.Repeat([]byte(" "), sector)) // The names of a publisher and the like.
	made, never := stamp.Format("20060102150405")+"00\x00", "0000000000000000\x00"
	copy(b[813:], made+made+never+never+"\x01")
	return b
}

// catalog lists the BIOS' entry first, since a BIOS looks no further.
func catalog(grub, esp osimage.Span) []byte {
	const platformPC, platformEFI, bootable, lastSection = 0, 0xef, 0x88, 0x91
	validation := func(platform byte) []byte {
		b := make([]byte, 32)
		b[0], b[1], b[30], b[31] = 1, platform, 0x55, 0xaa
		le.PutUint16(b[28:], -(le.Uint16(b) + le.Uint16(b[30:]))) // The words sum to zero.
		return b
	}
	entry := func(start, size int64) []byte {
		b := make([]byte, 32)
		b[0] = bootable
		le.PutUint16(b[6:], uint16(size/osimage.SectorSize))
		le.PutUint32(b[8:], uint32(start/sector))
		return b
	}
	// The ESP is too large for the 16-bit count. At 0, UEFI takes the rest of the medium.
	uefi := entry(esp.Start, 0)
	if grub.Size == 0 {
		return slices.Concat(validation(platformEFI), uefi)
	}
	return slices.Concat(validation(platformPC), entry(grub.Start, bios.CDSize), record.Pad([]byte{lastSection, platformEFI, 1}, 32), uefi)
}

func pathTable(order binary.AppendByteOrder) []byte {
	return append(order.AppendUint16(order.AppendUint32([]byte{1, 0}, rootSector), 1), 0, 0)
}

func dirRecord(name string, s osimage.Span, flags byte, t time.Time) []byte {
	b := record.Pad(slices.Concat([]byte{0, 0}, both(uint32(s.Start/sector)), both(uint32(s.Size)),
		[]byte{byte(t.Year() - 1900), byte(t.Month()), byte(t.Day()), byte(t.Hour()), byte(t.Minute()), byte(t.Second()), 0, flags, 0, 0},
		both(uint16(1)), []byte{byte(len(name))}, []byte(name)), 2)
	b[0] = byte(len(b))
	return b
}

// both encodes a number as ISO 9660 does, in both byte orders.
func both[T uint16 | uint32](n T) []byte {
	return append(record.Encode(le, n), record.Encode(be, n)...)
}
