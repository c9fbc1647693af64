// Package uki makes unified kernel images: systemd's stub, a kernel, its initrd
// and its command line in one UEFI program, so that one signature covers them all.
package uki

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/builder/osimage/pe"
	"github.com/kiln/kiln/manifests"
)

// maxCmdline is what amd64 and arm64 kernels keep; they drop the rest silently.
const maxCmdline = 2047

// Parts are the inputs of a kernel image.
type Parts struct {
	// Stub is systemd's linuxx64.efi.stub or linuxaa64.efi.stub.
	Stub           []byte
	Kernel, Initrd []byte
	Cmdline        string
	// OSRelease names the image in the boot menu, in the form of os-release(5).
	OSRelease string
}

// Build joins the parts.
func Build(p Parts) ([]byte, error) {
	stub, err := pe.Parse(p.Stub)
	if err != nil {
		return nil, fmt.Errorf("the kernel image's stub: %w", err)
	}
	kernel, err := pe.Parse(p.Kernel)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the kernel: %w", err)
	case kernel.Arch() != stub.Arch():
		return nil, fmt.Errorf("the kernel is for %s and the stub for %s", kernel.Arch(), stub.Arch())
	case len(p.Initrd) == 0 || p.Cmdline == "" || p.OSRelease == "":
		return nil, errors.New("a kernel image needs an initrd, a command line and a name")
	case len(p.Cmdline) > maxCmdline:
		return nil, manifests.Inputf("the kernel command line has %d bytes and the kernel reads %d; use fewer kernel arguments", len(p.Cmdline), maxCmdline)
	}
	image, err := stub.Append([]pe.Section{
		{Name: ".osrel", Data: []byte(p.OSRelease)},
		{Name: ".cmdline", Data: []byte(p.Cmdline)},
		{Name: ".initrd", Data: p.Initrd},
		{Name: ".linux", Data: p.Kernel},
	}, kernel.NX())
	if err != nil {
		return nil, fmt.Errorf("extending the kernel image's stub: %w", err)
	}
	return image, nil
}
