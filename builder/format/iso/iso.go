// Package iso writes the installer: an ISO 9660 volume that holds the disk,
// compressed, and boots by UEFI or BIOS from a CD or from a USB stick.
package iso

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"math"

	"github.com/kiln/kiln/builder/format/disk"
	"github.com/kiln/kiln/builder/format/rawzst"
	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/fat"
	"github.com/kiln/kiln/manifests"
)

// Write writes the installer at the start of w. The payload goes first, since the
// installer's command line holds its checksum.
func Write(ctx context.Context, w io.WriterAt, d disk.Disk) error {
	payload := osimage.Span{Start: osimage.MiB}
	out, sum := io.NewOffsetWriter(w, payload.Start), sha256.New()
	if err := rawzst.Write(ctx, io.MultiWriter(out, sum), d.Image); err != nil {
		return err
	}
	if payload.Size, _ = out.Seek(0, io.SeekCurrent); payload.Size > math.MaxUint32 {
		return manifests.Inputf("the disk compresses to %d MiB and a file on an ISO holds under 4 GiB; bake less in, or use raw.zst", payload.Size/osimage.MiB)
	}

	files, err := d.InstallerFiles(nil, osimage.Install{SHA256: [sha256.Size]byte(sum.Sum(nil)), Size: d.Image.Size}.Cmdline())
	if err != nil {
		return err
	}
	return finish(ctx, w, d, payload, files)
}

// WriteBootOnly writes a medium that holds no disk, and boots the files of an ESP.
func WriteBootOnly(ctx context.Context, w io.WriterAt, d disk.Disk, files map[string][]byte) error {
	return finish(ctx, w, d, osimage.Span{Start: osimage.MiB}, files)
}

// finish writes all but the payload.
func finish(ctx context.Context, w io.WriterAt, d disk.Disk, payload osimage.Span, files map[string][]byte) error {
	need := int64(osimage.MiB)
	for _, data := range files {
		need += int64(len(data)) * 33 / 32 // With its share of the tables.
	}
	esp := osimage.Span{Start: osimage.RoundUp(payload.End(), osimage.MiB), Size: max(osimage.RoundUp(need, osimage.MiB), fat.MinSize)}
	espGUID := d.Boot.RootHash.Derive("installer esp")
	volume := sparse.Image{Size: esp.Size}
	err := fat.Volume{
		Size: esp.Size, Start: esp.Start, Label: "KILN-INST", Serial: binary.BigEndian.Uint32(espGUID[:]), Time: d.Parts.Time, Files: files,
	}.Lay(volume.PutBytes)
	if err != nil {
		return err
	}

	// From a CD, UEFI finds the ESP by El Torito. From a stick it goes by this table, as GRUB always does.
	rest := sparse.Image{Size: esp.End() + osimage.MiB}
	table := osimage.Table{Disk: d.Boot.RootHash.Derive("installer"), Partitions: []osimage.Partition{
		{Type: osimage.TypeESP, GUID: espGUID, Label: "kiln-installer", Span: esp},
	}}
	table.Code = d.PutBIOS(&rest)
	var grub osimage.Span
	if len(d.Parts.BIOS) > 0 {
		var code []byte
		code, grub = d.Parts.BIOS.CD(primarySector)
		rest.PutBytes(grub.Start, code)
	}
	head, tail, err := table.Encode(rest.Size, osimage.SectorSize)
	if err != nil {
		return err
	}
	rest.PutBytes(0, head)
	rest.PutBytes(primarySector*sector, descriptors(rest.Size, grub, payload, esp, d.Parts.Time))
	rest.PutImage(esp.Start, volume)
	rest.PutBytes(rest.Size-int64(len(tail)), tail)
	return rest.CopyTo(ctx, w)
}

// Is reports whether r is an installer.
func Is(r io.ReaderAt) bool {
	b := make([]byte, 40+len(osimage.InstallerVolume))
	return record.Fill(r, b, primarySector*sector) == nil && string(b[:6]) == "\x01CD001" && string(b[40:]) == osimage.InstallerVolume
}

// Open returns the disk that an installer writes.
func Open(r io.ReaderAt) (io.ReadCloser, error) {
	dir := make([]byte, sector)
	if err := record.Fill(r, dir, rootSector*sector); err != nil {
		return nil, err
	}
	for len(dir) > recordSize+len(payloadName) && dir[0] > 0 {
		if string(dir[recordSize:][:len(payloadName)]) == payloadName {
			return rawzst.Open(io.NewSectionReader(r, int64(le.Uint32(dir[2:]))*sector, int64(le.Uint32(dir[10:]))))
		}
		dir = dir[min(int(dir[0]), len(dir)):]
	}
	return nil, errors.New("the installer holds no disk")
}
