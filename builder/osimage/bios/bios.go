// Package bios is what the builder and a node agree on for machines that start by BIOS.
//
// The disk's first sector starts GRUB, which lies before the ESP. GRUB chooses a kernel image as
// systemd-boot would, and runs the script in it, which loads the image's own kernel and initrd.
package bios

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/osimage"
)

const sector = osimage.SectorSize

// The sections of a kernel image that are for BIOS.
const (
	// LoaderSection holds a Loader, from which a pulled image gets its installers.
	LoaderSection = ".grub"
	// ScriptSection covers the ScriptSize bytes at ScriptStart of the file, since GRUB cannot
	// read a table of sections. Installed loaders look there, so the place never changes.
	ScriptSection = ".grubcfg"
	ScriptStart   = 512 << 10
	ScriptSize    = 16 << 10
)

// Arg is on the command line of a kernel that GRUB has started.
const Arg = "kiln.firmware=bios"

// Started reports whether a kernel command line came from GRUB.
func Started(cmdline string) bool { return slices.Contains(strings.Fields(cmdline), Arg) }

// GRUB's core lies in the first of two banks. The second is kept free for a later one.
const (
	FirstBank = 128 << 10
	bankSize  = 448 << 10
)

// The parts of a Loader, and their fields.
const (
	// CDSize is that of the code which starts the core from a CD, and lies just before it.
	CDSize    = 2048
	coreStart = sector + CDSize

	atCoreSector = 0x5c // In the boot sector: the core's first sector.
	atRestSector = 500  // In the core's first sector: where the others are, and how many.
	atRestCount  = 508
	atCDInfo     = 8 // El Torito's boot information table.
)

var le = binary.LittleEndian

// Loader is GRUB's boot.img, cdboot.img and core, joined, and not yet told where it lies.
type Loader []byte

// Check must pass before any other method is used.
func (l Loader) Check() error {
	if core := len(l) - coreStart; core <= sector || core > bankSize || core%sector != 0 {
		return fmt.Errorf("the boot loader for BIOS has %d bytes, and must be whole sectors of at most %d KiB", len(l), bankSize>>10)
	}
	return nil
}

// At returns the code for the disk's first sector, and the core that it expects at an offset.
func (l Loader) At(offset int64) (code osimage.BootCode, core []byte) {
	code, core = osimage.BootCode(l), slices.Clone(l[coreStart:])
	le.PutUint64(code[atCoreSector:], uint64(offset/sector))
	le.PutUint64(core[atRestSector:], uint64(offset/sector+1))
	le.PutUint16(core[atRestCount:], uint16(len(core)/sector-1))
	return code, core
}

// CD returns what an ISO holds just before the core in FirstBank, given the sector of its primary descriptor.
// The two together are its boot image.
func (l Loader) CD(primary uint32) (code []byte, image osimage.Span) {
	code, image = slices.Clone(l[sector:coreStart]), osimage.Span{Start: FirstBank - CDSize, Size: int64(len(l) - sector)}
	for i, field := range []uint32{primary, uint32(image.Start / CDSize), uint32(image.Size)} {
		le.PutUint32(code[atCDInfo+4*i:], field)
	}
	return code, image
}
