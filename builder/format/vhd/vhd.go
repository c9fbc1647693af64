// Package vhd writes the fixed VHD that Azure takes: a raw disk and a footer.
package vhd

import (
	"encoding/binary"

	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/osimage"
)

// Magic begins the footer, which is the file's last FooterSize bytes.
const (
	Magic      = "conectix"
	FooterSize = 512
)

type footer struct {
	Magic              [8]byte
	Features, Version  uint32
	Next               uint64
	Time               uint32
	Creator            [4]byte
	CreatorVersion     uint32
	CreatorOS          [4]byte
	OriginalSize, Size uint64
	Cylinders          uint16
	Heads, Sectors     uint8
	Type, Checksum     uint32
	ID                 osimage.GUID
}

// Wrap returns the file for a disk, whose size it rounds up to whole MiB as Azure demands.
func Wrap(disk sparse.Image, id osimage.GUID) sparse.Image {
	size := osimage.RoundUp(disk.Size, osimage.MiB)
	const reservedFeature, fixed = 2, 2
	f := footer{
		Magic: [8]byte([]byte(Magic)), Features: reservedFeature, Version: 1 << 16, Next: 1<<64 - 1, Type: fixed, ID: id,
		Creator: [4]byte([]byte("kiln")), CreatorVersion: 1 << 16, CreatorOS: [4]byte([]byte("Wi2k")),
		OriginalSize: uint64(size), Size: uint64(size),
		// Any other geometry, QEMU would take for the size, and it cannot express whole MiB.
		Cylinders: 65535, Heads: 16, Sectors: 255,
	}
	var sum uint32
	for _, b := range record.Encode(binary.BigEndian, f) {
		sum += uint32(b)
	}
	f.Checksum = ^sum
	file := sparse.Image{Size: size + FooterSize}
	file.PutImage(0, disk)
	file.PutBytes(size, record.Encode(binary.BigEndian, f))
	return file
}
