// Package inspect says what is in a built image, and how two differ.
package inspect

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/kiln/kiln/builder/format/gce"
	"github.com/kiln/kiln/builder/format/iso"
	"github.com/kiln/kiln/builder/format/ova"
	"github.com/kiln/kiln/builder/format/qcow2"
	"github.com/kiln/kiln/builder/format/rawzst"
	"github.com/kiln/kiln/builder/format/squashfs"
	"github.com/kiln/kiln/builder/format/vhd"
	"github.com/kiln/kiln/builder/format/vmdk"
	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// maxDisk bounds how much of a disk is unpacked or hashed.
const maxDisk = 64 * osimage.GiB

// Image is an open image.
type Image struct {
	Report Report
	root   *tree.Tree
	slot   slot
	// boot has the ESP's programs and the parts of the kernel image, as digests by name.
	boot  map[string]string
	files []*os.File
	// chunks and rootChunks are set for an image in a registry.
	chunks     *chunks
	rootChunks []artifact.Chunk
}

// scratchError is the fault of the temporary folder, not of the image.
type scratchError struct{ error }

func (e scratchError) Unwrap() error { return e.error }

// Open reads an image in any format, or a root alone, telling which by its content.
// It checks a disk's root against its root hash. Formats that can only be read in
// order are unpacked into a nameless file in the folder scratch.
func Open(ctx context.Context, path, scratch string) (*Image, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, manifests.Inputf("%w; name an image that kiln build wrote", err)
	} else if !info.Mode().IsRegular() && info.Mode().Type() != os.ModeDevice {
		return nil, manifests.Inputf("%s is not a file; name an image that kiln build wrote", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, manifests.Inputf("%w", err)
	}
	im := &Image{files: []*os.File{f}}
	if err = im.read(ctx, f, scratch); err == nil {
		return im, nil
	}
	im.Close()
	if _, ours := errors.AsType[scratchError](err); ours || ctx.Err() != nil {
		return nil, fmt.Errorf("unpacking %s (TMPDIR chooses where): %w", path, err)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return nil, manifests.Inputf("%s is cut short or damaged; copy or build it again", path)
	}
	return nil, manifests.Inputf("%s: %w", path, err)
}

// Close releases the image's files.
func (im *Image) Close() {
	for _, f := range im.files {
		_ = f.Close()
	}
}

func (im *Image) read(ctx context.Context, f *os.File, scratch string) error {
	size, err := f.Seek(0, io.SeekEnd) // Unlike Stat, this sizes a block device too.
	if err != nil {
		return err
	}
	file := io.NewSectionReader(f, 0, size)
	im.Report.Format, im.Report.Size = detect(file), size
	var (
		disk   = file
		stream io.ReadCloser
	)
	switch im.Report.Format {
	case formatRoot:
		return im.readRoot(file)
	case "qcow2":
		disk, err = qcow2.Open(file)
	case "vmdk":
		disk, err = vmdk.Open(file)
	case "ova":
		disk, err = ova.Open(file)
	case "vhd":
		disk = io.NewSectionReader(f, 0, size-vhd.FooterSize)
	case "raw.zst":
		stream, err = rawzst.Open(file)
	case "gce":
		stream, err = gce.Open(file)
	case "iso":
		stream, err = iso.Open(file)
	}
	if err == nil && stream != nil {
		defer stream.Close()
		disk, err = im.unpack(ctx, stream, scratch)
	}
	if err != nil {
		return err
	}
	return im.readWhole(ctx, disk)
}

const formatRoot = "squashfs"

func detect(r *io.SectionReader) string {
	has := func(at int64, magic string) bool {
		b := make([]byte, len(magic))
		return record.Fill(r, b, uint64(at)) == nil && string(b) == magic
	}
	for format, magic := range map[string]string{
		formatRoot: squashfs.Magic, "qcow2": qcow2.Magic, "vmdk": vmdk.Magic, "ova": ova.Descriptor, "raw.zst": rawzst.Magic, "gce": gce.Magic,
	} {
		if has(0, magic) {
			return format
		}
	}
	switch {
	case iso.Is(r):
		return "iso"
	case has(r.Size()-vhd.FooterSize, vhd.Magic):
		return "vhd"
	}
	return "raw"
}

// unpack copies a disk into a sparse file. Its first MiB decides whether to go on.
func (im *Image) unpack(ctx context.Context, stream io.Reader, scratch string) (*io.SectionReader, error) {
	block, zeros := make([]byte, osimage.MiB), make([]byte, osimage.MiB)
	n, err := io.ReadFull(stream, block)
	if err != nil {
		return nil, err
	}
	table, err := readTable(io.NewSectionReader(bytes.NewReader(block), 0, osimage.MiB))
	if err != nil {
		return nil, err
	}
	var end int64
	for _, p := range table.Partitions {
		if strings.HasPrefix(p.Label, "kiln-") && p.Label != osimage.LabelState {
			end = max(end, p.End())
		}
	}
	if end > maxDisk {
		return nil, fmt.Errorf("its slots end beyond the limit of %d GiB", maxDisk/osimage.GiB)
	}
	f, err := os.CreateTemp(scratch, "kiln-inspect")
	if err != nil {
		return nil, scratchError{err}
	}
	im.files = append(im.files, f)
	if err := errors.Join(os.Remove(f.Name()), f.Truncate(end)); err != nil {
		return nil, scratchError{err}
	}
	for at := int64(0); at < end; at += osimage.MiB {
		if at > 0 {
			if n, err = io.ReadFull(stream, block[:min(osimage.MiB, end-at)]); err != nil {
				return nil, err
			}
		}
		if !bytes.Equal(block[:n], zeros[:n]) {
			_, err = f.WriteAt(block[:n], at)
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, scratchError{err}
		}
	}
	return io.NewSectionReader(f, 0, end), nil
}
