package disk

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/internal/uki"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/pe"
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
	kernel, err := uki.Build(uki.Parts{Stub: p.Stub, Kernel: p.Kernel, Initrd: p.Initrd, Cmdline: d.Cmdline(args...), OSRelease: osRelease})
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
