// Package ova writes the archive that vSphere deploys: a description of the
// machine, checksums, and a stream-optimised VMDK, in that order.
package ova

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"time"

	"github.com/kiln/kiln/builder/format/disk"
	"github.com/kiln/kiln/builder/format/vmdk"
	"github.com/kiln/kiln/manifests"
)

// The members' names. The manifest's name never reaches an image's bytes.
const (
	Descriptor = "kiln.ovf"
	Disk       = "kiln.vmdk"
	checksums  = "kiln.mf"
)

const (
	tarBlock = 512
	// The descriptor is padded to a fixed size, so that the disk, whose size and
	// checksum come before it, can be written first and only once.
	descriptorSize = 6144
	diskStart      = tarBlock + descriptorSize + 2*tarBlock + tarBlock
)

// Write writes the archive at the start of w.
func Write(ctx context.Context, w io.WriterAt, d disk.Disk) error {
	if d.Parts.Arch != "amd64" {
		return manifests.Inputf("the ova format describes an amd64 machine; for %s use vmdk", d.Parts.Arch)
	}
	body, sum := io.NewOffsetWriter(w, diskStart), sha256.New()
	if err := vmdk.Write(ctx, io.MultiWriter(body, sum), d.Image, d.Parts.Capacity, d.Boot.RootHash.Derive("vmdk")); err != nil {
		return err
	}
	size, _ := body.Seek(0, io.SeekCurrent) // Only asks.
	if _, err := body.Write(make([]byte, 2*tarBlock)); err != nil {
		return err
	}

	ovf, err := describe(size, d.Parts.Capacity)
	if err != nil {
		return err
	}
	ovf = append(ovf, bytes.Repeat([]byte("\n"), descriptorSize-len(ovf))...)
	sums := fmt.Appendf(nil, "SHA256(%s)= %x\nSHA256(%s)= %x\n", Descriptor, sha256.Sum256(ovf), Disk, sum.Sum(nil))
	archive := tar.NewWriter(io.NewOffsetWriter(w, 0))
	for _, member := range []struct {
		name string
		size int64
		data []byte
	}{{Descriptor, descriptorSize, ovf}, {checksums, int64(len(sums)), sums}, {Disk, size, nil}} {
		h := tar.Header{Name: member.name, Size: member.size, Mode: 0o644, ModTime: time.Unix(max(d.Parts.Time.Unix(), 0), 0), Format: tar.FormatUSTAR}
		if err := archive.WriteHeader(&h); err != nil {
			return fmt.Errorf("archiving %s: %w", member.name, err)
		}
		if _, err := archive.Write(member.data); err != nil {
			return err
		}
	}
	return nil
}

// Open returns the disk in an archive.
func Open(r *io.SectionReader) (*io.SectionReader, error) {
	r = io.NewSectionReader(r, 0, r.Size())
	archive := tar.NewReader(r)
	for range 3 {
		h, err := archive.Next()
		if err != nil {
			return nil, err
		}
		if h.Name == Disk {
			start, _ := r.Seek(0, io.SeekCurrent) // Only asks.
			return vmdk.Open(io.NewSectionReader(r, start, h.Size))
		}
	}
	return nil, fmt.Errorf("it holds no %s", Disk)
}
