// Package disk assembles the bootable disk around a root file system.
package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/internal/verity"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/bios"
	"github.com/kiln/kiln/builder/osimage/fat"
	"github.com/kiln/kiln/builder/secureboot"
	"github.com/kiln/kiln/manifests"
)

// Parts are the inputs of a disk.
type Parts struct {
	// Arch is amd64 or arm64.
	Arch string
	// Root is the squashfs. It must stay readable while the Disk is in use.
	Root           *io.SectionReader
	Kernel, Initrd []byte
	// Network follows Initrd in an installer, and holds the network's drivers.
	Network []byte
	// Stub and Loader are systemd's kernel stub and systemd-boot.
	Stub, Loader []byte
	// BIOS is empty for a disk that only UEFI starts.
	BIOS bios.Loader
	// KernelArgs follow Kiln's own on the command line.
	KernelArgs []string
	// Signer, if not nil, signs the loader and the kernel image for Secure Boot.
	Signer *secureboot.Signer
	// Slot is the room for each root, and Capacity the size that a virtual disk declares.
	Slot, Capacity int64
	// Time stamps the ESP's files.
	Time time.Time
}

// Disk is a finished disk, not yet written anywhere.
type Disk struct {
	// Image ends soon after slot A's root; first boot makes the other partitions.
	Image sparse.Image
	Boot  osimage.Boot
	Parts Parts
}

// Assemble hashes the root and lays out the disk.
func Assemble(ctx context.Context, p Parts) (Disk, error) {
	if err := p.check(); err != nil {
		return Disk{}, err
	}
	hash, tree, err := verity.Hash(ctx, p.Root)
	if err != nil {
		return Disk{}, err
	}
	d := Disk{Boot: osimage.Boot{RootHash: hash, RootSize: p.Root.Size(), Slot: p.Slot}, Parts: p}
	plan := osimage.NewPlan(p.Slot)
	files, err := d.BootFiles()
	if err != nil {
		return Disk{}, err
	}
	espGUID := hash.Derive("esp")
	esp := sparse.Image{Size: plan.ESP.Size}
	err = fat.Volume{
		Size: plan.ESP.Size, Start: plan.ESP.Start, Label: "KILN-ESP", Serial: binary.BigEndian.Uint32(espGUID[:]), Time: p.Time, Files: files,
	}.Lay(esp.PutBytes)
	if errors.Is(err, fat.ErrFull) {
		return Disk{}, manifests.Inputf("the kernel and its initrd do not fit the ESP's %d MiB", osimage.ESPSize/osimage.MiB)
	} else if err != nil {
		return Disk{}, err
	}

	root := osimage.Span{Start: plan.RootA.Start, Size: osimage.RoundUp(p.Root.Size(), osimage.MiB)}
	rootType, verityType := osimage.SlotTypes(p.Arch)
	table := osimage.Table{Disk: hash.Derive("disk"), Partitions: []osimage.Partition{
		{Type: osimage.TypeESP, GUID: espGUID, Label: osimage.LabelESP, Span: plan.ESP},
		{Type: verityType, GUID: hash.VerityGUID(), Label: osimage.LabelVerityA, Span: plan.VerityA},
		{Type: rootType, GUID: hash.RootGUID(), Label: osimage.LabelRootA, Span: root},
	}}
	// The last MiB holds the table's copy, and keeps the size whole for Azure.
	d.Image.Size = root.End() + osimage.MiB
	table.Code = d.PutBIOS(&d.Image)
	head, tail, err := table.Encode(d.Image.Size, osimage.SectorSize)
	if err != nil {
		return Disk{}, err
	}
	d.Image.PutBytes(0, head)
	d.Image.PutImage(plan.ESP.Start, esp)
	d.Image.PutBytes(plan.VerityA.Start, tree)
	d.Image.Put(root.Start, p.Root)
	d.Image.PutBytes(d.Image.Size-int64(len(tail)), tail)
	return d, nil
}

// PutBIOS puts GRUB's core on a medium whose first partition is an ESP, and returns the code for its table.
func (d Disk) PutBIOS(medium *sparse.Image) osimage.BootCode {
	if len(d.Parts.BIOS) == 0 {
		return osimage.BootCode{}
	}
	code, core := d.Parts.BIOS.At(bios.FirstBank)
	medium.PutBytes(bios.FirstBank, core)
	return code
}

func (p Parts) check() error {
	if osimage.LoaderPath(p.Arch) == "" {
		return manifests.Inputf("no disk can be built for %q; the architectures are amd64 and arm64", p.Arch)
	}
	if p.Slot <= 0 || p.Slot%osimage.MiB != 0 {
		return manifests.Inputf("image.disk.slot is %d bytes; it must be a whole number of MiB", p.Slot)
	}
	if size := p.Root.Size(); size > p.Slot {
		return manifests.Inputf("the root takes %d MiB and its slot has %d MiB; bake less in, or set image.disk.slot to %dGiB (deployed nodes keep their slot size)",
			osimage.RoundUp(size, osimage.MiB)/osimage.MiB, p.Slot/osimage.MiB, osimage.RoundUp(size+size/4, osimage.GiB)/osimage.GiB)
	}
	if least := osimage.NewPlan(p.Slot).MinDisk(); p.Capacity < least || p.Capacity%osimage.MiB != 0 {
		return manifests.Inputf("image.disk.size must be a whole number of MiB, and at least %dGiB to hold two slots and the node's state",
			osimage.RoundUp(least, osimage.GiB)/osimage.GiB)
	}
	for _, arg := range p.KernelArgs {
		ours := strings.HasPrefix(arg, "kiln.") && !strings.HasPrefix(arg, "kiln.install.") // The installer's answers are the user's to give.
		if ours || strings.ContainsFunc(arg, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }) {
			return manifests.Inputf("the kernel argument %q must be one word of ASCII without quotes, and not begin with \"kiln.\"", arg)
		}
	}
	return nil
}
