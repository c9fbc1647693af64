package disk

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/pe"
	"github.com/kiln/kiln/manifests"
)

// removablePath is what firmware runs when it has no boot entry of its own.
var removablePath = map[string]string{"amd64": "/EFI/BOOT/BOOTX64.EFI", "arm64": "/EFI/BOOT/BOOTAA64.EFI"}

// The kernel image states no version, so that systemd-boot orders slots by the
// generation in their file names, even after a move to an older image.
const osRelease = "ID=kiln\nPRETTY_NAME=Kiln\n"

// "if-safe" enrols keys unasked only in a virtual machine in setup mode: real
// hardware may need other keys to start its own cards.
const loaderConf = "timeout 0\neditor no\nauto-entries no\nsecure-boot-enroll if-safe\n"

// Cmdline returns the disk's kernel command line, with further arguments.
func (d Disk) Cmdline(args ...string) string {
	return strings.Join(slices.Concat([]string{d.Boot.Cmdline(d.Parts.Arch)}, d.Parts.KernelArgs, args), " ")
}

// InstallerFiles is BootFiles with the network's drivers, and then more, added to the initrd.
func (d Disk) InstallerFiles(more []byte, args ...string) (map[string][]byte, error) {
	d.Parts.Initrd = slices.Concat(d.Parts.Initrd, d.Parts.Network, more)
	return d.BootFiles(args...)
}

// BootFiles returns the content of an ESP that boots the disk's kernel with
// further arguments.
func (d Disk) BootFiles(args ...string) (map[string][]byte, error) {
	p := d.Parts
	kernel, err := p.kernelImage(d.Cmdline(args...))
	if err != nil {
		return nil, err
	}
	if loader, err := pe.Parse(p.Loader); err != nil || loader.Arch() != p.Arch {
		return nil, fmt.Errorf("the boot loader is not a UEFI program for %s", p.Arch)
	}
	files := map[string][]byte{removablePath[p.Arch]: p.Loader, osimage.UKIPath(1, d.Boot.RootHash): kernel}
	if p.Signer != nil {
		for name, program := range files {
			if files[name], err = p.Signer.Sign(program); err != nil {
				return nil, fmt.Errorf("signing %s: %w", name, err)
			}
		}
		for name, update := range p.Signer.Enrolment() {
			files["/loader/keys/auto/"+name] = update
		}
	}
	files["/loader/loader.conf"] = []byte(loaderConf)
	return files, nil
}

// maxCmdline is what amd64 and arm64 kernels keep; they drop the rest silently.
const maxCmdline = 2047

// kernelImage makes a unified kernel image: systemd's stub, the kernel, its initrd
// and its command line in one UEFI program, so that one signature covers them all.
func (p Parts) kernelImage(cmdline string) ([]byte, error) {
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
	case len(p.Initrd) == 0:
		return nil, errors.New("a kernel image needs an initrd, a command line and a name")
	case len(cmdline) > maxCmdline:
		return nil, manifests.Inputf("the kernel command line has %d bytes and the kernel reads %d; use fewer kernel arguments", len(cmdline), maxCmdline)
	}
	image, err := stub.Append([]pe.Section{
		{Name: ".osrel", Data: []byte(osRelease)},
		{Name: ".cmdline", Data: []byte(cmdline)},
		{Name: ".initrd", Data: p.Initrd},
		{Name: ".linux", Data: p.Kernel},
	}, kernel.NX())
	if err != nil {
		return nil, fmt.Errorf("extending the kernel image's stub: %w", err)
	}
	return image, nil
}
