// Package pack cuts a disk into the files of an artifact, and makes one of them again.
package pack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/kiln/kiln/builder/format/disk"
	"github.com/kiln/kiln/builder/format/iso"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/bios"
	"github.com/kiln/kiln/builder/osimage/pe"
	"github.com/kiln/kiln/builder/secureboot"
	"github.com/kiln/kiln/manifests"
)

// Cutter describes an image while it cuts its files into chunks.
type Cutter struct {
	artifact.Config
	set *oci.Set
	// spool starts with the root. The other files follow it, so that none stays in memory.
	spool *os.File
	end   int64
}

// NewCutter takes a spool whose first end bytes are in use.
func NewCutter(set *oci.Set, spool *os.File, end int64) *Cutter {
	return &Cutter{Config: artifact.Config{Files: map[string]artifact.File{}}, set: set, spool: spool, end: end}
}

func (c *Cutter) add(ctx context.Context, name string, content io.Reader) error {
	size, err := io.Copy(io.NewOffsetWriter(c.spool, c.end), content)
	if err != nil {
		return err
	}
	c.Files[name], err = artifact.Split(ctx, c.set, io.NewSectionReader(c.spool, c.end, size))
	c.end += size
	return err
}

// AddBytes adds a small file.
func (c *Cutter) AddBytes(ctx context.Context, name string, data []byte) error {
	return c.add(ctx, name, bytes.NewReader(data))
}

// AddDisk keeps the disk's very bytes, so that any later release writes the same disk from them.
func (c *Cutter) AddDisk(ctx context.Context, d disk.Disk) (err error) {
	p, plan := d.Parts, osimage.NewPlan(d.Parts.Slot)
	c.Arch, c.Time, c.KernelArgs = p.Arch, p.Time, p.KernelArgs
	c.RootHash, c.Slot = d.Boot.RootHash.String(), p.Slot
	c.Disk = artifact.Disk{Size: d.Image.Size, Capacity: p.Capacity}
	for at, content := range d.Image.Extents() {
		name := fmt.Sprintf("disk.%d", len(c.Disk.Extents))
		switch {
		case at == plan.RootA.Start:
			name = artifact.Root
		case at == plan.VerityA.Start:
			name = artifact.Verity
		case at < plan.ESP.End() && content.Size() > int64(len(p.Kernel)+len(p.Initrd)) && isProgram(content):
			name = artifact.Kernel
		}
		c.Disk.Extents = append(c.Disk.Extents, artifact.Extent{Offset: at, File: name})
		if name == artifact.Root {
			c.Files[name], err = artifact.Split(ctx, c.set, content)
		} else {
			err = c.add(ctx, name, io.NewSectionReader(content, 0, content.Size()))
		}
		if err != nil {
			return err
		}
	}
	err = errors.Join(c.AddBytes(ctx, artifact.Stub, p.Stub), c.AddBytes(ctx, artifact.Loader, p.Loader), c.AddBytes(ctx, artifact.Network, p.Network))
	if err != nil || p.Signer == nil {
		return err
	}
	// The ISO's kernel image states the checksum of the compressed disk, so only writing the ISO shows what to sign.
	c.SecureBoot = &artifact.SecureBoot{Enrolment: p.Signer.Enrolment()}
	d.Parts.Signer, c.SecureBoot.Signatures = p.Signer.Recording()
	if err := iso.Write(ctx, nowhere{}, d); !errors.Is(err, manifests.ErrInput) {
		return err
	}
	return nil // A disk that is too large for an ISO has the other formats still.
}

func isProgram(r io.ReaderAt) bool {
	var magic [2]byte
	_, err := r.ReadAt(magic[:], 0)
	return err == nil && string(magic[:]) == "MZ"
}

type nowhere struct{}

func (nowhere) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }

// BootParts are the files that BootOnly reads.
var BootParts = []string{artifact.Kernel, artifact.Stub, artifact.Loader, artifact.Network}

// BootOnly returns a disk without its Image and root, from the content of BootParts.
func BootOnly(c artifact.Config, files map[string][]byte) (disk.Disk, error) {
	kernel, err := pe.Parse(files[artifact.Kernel])
	if err != nil {
		return disk.Disk{}, fmt.Errorf("the image's kernel: %w", err)
	}
	d := disk.Disk{Boot: c.Boot(), Parts: disk.Parts{
		Arch: c.Arch, KernelArgs: c.KernelArgs, Slot: c.Slot, Capacity: c.Disk.Capacity, Time: c.Time,
		Kernel: kernel.Section(".linux"), Initrd: kernel.Section(".initrd"), BIOS: kernel.Section(bios.LoaderSection),
		Stub: files[artifact.Stub], Loader: files[artifact.Loader], Network: files[artifact.Network],
	}}
	if c.SecureBoot != nil {
		d.Parts.Signer = secureboot.Replay(c.SecureBoot.Enrolment, c.SecureBoot.Signatures)
	}
	return d, nil
}

// Disk returns the whole disk, from its root and the content of its other files.
func Disk(c artifact.Config, root io.ReaderAt, files map[string][]byte) (disk.Disk, error) {
	d, err := BootOnly(c, files)
	if err != nil {
		return disk.Disk{}, err
	}
	d.Parts.Root, d.Image.Size = io.NewSectionReader(root, 0, d.Boot.RootSize), c.Disk.Size
	for _, e := range c.Disk.Extents {
		if e.File == artifact.Root {
			d.Image.Put(e.Offset, d.Parts.Root)
		} else {
			d.Image.PutBytes(e.Offset, files[e.File])
		}
	}
	return d, nil
}
