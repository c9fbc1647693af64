package inspect

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/internal/verity"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/esp"
	"github.com/kiln/kiln/builder/osimage/pe"
	"github.com/kiln/kiln/builder/secureboot"
)

// maxProgram bounds what is read from the ESP into memory.
const maxProgram = 256 * osimage.MiB

// Disk describes what surrounds the root.
type Disk struct {
	RootHash   string      `json:"rootHash"`
	Slot       int64       `json:"slot"`
	Cmdline    string      `json:"cmdline"`
	Partitions []Partition `json:"partitions"`
	// SignedBy is nil if the kernel image is not signed.
	SignedBy *Certificate `json:"signedBy"`
}

// Partition is in bytes.
type Partition struct {
	Label string `json:"label"`
	GUID  string `json:"guid"`
	Start int64  `json:"start"`
	Size  int64  `json:"size"`
}

// Certificate identifies a signer.
type Certificate struct {
	Subject string `json:"subject"`
	SHA256  string `json:"sha256"`
}

func readTable(disk *io.SectionReader) (osimage.Table, error) {
	table, err := osimage.ReadTable(disk, disk.Size(), osimage.SectorSize)
	if errors.Is(err, osimage.ErrNoTable) || err == nil && (len(table.Partitions) == 0 || table.Partitions[0].Label != osimage.LabelESP) {
		return table, errors.New("not an image that Kiln built")
	}
	return table, err
}

// booted is the root that a disk's kernel image names, with the offsets of its two partitions.
type booted struct {
	boot         osimage.Boot
	root, hashes int64
}

// readDisk reads all but the root.
func (im *Image) readDisk(disk *io.SectionReader) (booted, error) {
	table, err := readTable(disk)
	if err != nil {
		return booted{}, err
	}
	d := &Disk{}
	im.Report.Disk = d
	for _, p := range table.Partitions {
		if p.Size > 0 {
			d.Partitions = append(d.Partitions, Partition{p.Label, p.GUID.String(), p.Start, p.Size})
		}
	}
	if err := im.readESP(io.NewSectionReader(disk, table.Partitions[0].Start, table.Partitions[0].Size)); err != nil {
		return booted{}, fmt.Errorf("its ESP: %w", err)
	}
	boot, err := osimage.ParseCmdline(d.Cmdline)
	if err != nil {
		return booted{}, err
	}
	d.RootHash, d.Slot = boot.RootHash.String(), boot.Slot

	data, foundData := table.Find(boot.RootHash.RootGUID())
	hashes, foundHashes := table.Find(boot.RootHash.VerityGUID())
	switch {
	case !foundData || !foundHashes || data.Size < boot.RootSize:
		return booted{}, errors.New("no partition holds the root that its kernel image names")
	case boot.RootSize > maxDisk:
		return booted{}, fmt.Errorf("its root is over the limit of %d GiB", maxDisk/osimage.GiB)
	}
	return booted{boot, data.Start, hashes.Start}, nil
}

// readWhole checks the root against its root hash too.
func (im *Image) readWhole(ctx context.Context, disk *io.SectionReader) error {
	at, err := im.readDisk(disk)
	if err != nil {
		return err
	}
	root := io.NewSectionReader(disk, at.root, at.boot.RootSize)
	hash, tree, err := verity.Hash(ctx, root)
	if err != nil {
		return err
	}
	stored := make([]byte, len(tree))
	if err := record.Fill(disk, stored, uint64(at.hashes)); err != nil {
		return err
	}
	if hash != at.boot.RootHash || !bytes.Equal(stored[osimage.BlockSize:], tree[osimage.BlockSize:]) {
		return errors.New("its root or hash tree does not match its root hash, so it is damaged or was altered; copy or build it again")
	}
	im.slot.tree = tree
	return im.readRoot(root)
}

func (im *Image) readESP(volume io.ReaderAt) error {
	loader, err := readProgram(volume, "/EFI/BOOT")
	if err != nil {
		return err
	}
	kernel, err := readProgram(volume, path.Dir(osimage.UKIPath(1, osimage.RootHash{})))
	if err != nil {
		return err
	}
	file, err := pe.Parse(kernel)
	if err != nil {
		return fmt.Errorf("the kernel image: %w", err)
	}
	cert, err := secureboot.SignedBy(kernel)
	if err != nil {
		return fmt.Errorf("the kernel image: %w", err)
	}
	if _, err := secureboot.SignedBy(loader); err != nil {
		return fmt.Errorf("the boot loader: %w", err)
	}
	digest := func(b []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(b)) }
	im.slot.kernel = kernel
	d := im.Report.Disk
	d.Cmdline = string(file.Section(".cmdline"))
	im.boot = map[string]string{"loader": digest(loader), "kernel": digest(file.Section(".linux")), "initrd": digest(file.Section(".initrd"))}
	if cert != nil {
		d.SignedBy = &Certificate{cert.Subject.String(), fmt.Sprintf("%x", sha256.Sum256(cert.Raw))}
	}
	return nil
}

// readProgram reads the file in a folder. A node's disk may have a kernel image for
// each slot; then it reads the latest generation.
func readProgram(volume io.ReaderAt, dir string) ([]byte, error) {
	files, err := esp.ReadDir(volume, dir)
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s is empty", dir)
	}
	generation := func(f esp.File) (n int) {
		_, _ = fmt.Sscanf(f.Name, "kiln_%d", &n) // Any other name counts as 0.
		return n
	}
	f := slices.MaxFunc(files, func(a, b esp.File) int { return cmp.Compare(generation(a), generation(b)) })
	if f.Size > maxProgram {
		return nil, fmt.Errorf("%q is over the limit of %d MiB", f.Name, maxProgram/osimage.MiB)
	}
	return f.ReadAll()
}
