package rootfs

import (
	"crypto/sha256"
	"fmt"
	"path"
	"strings"

	"github.com/kiln/kiln/builder/internal/grub"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

const (
	kernelPrefix  = "/boot/vmlinuz-"
	loaderFolder  = "/usr/lib/systemd/boot/efi"
	osReleasePath = "/usr/lib/os-release"
)

// efiArch is how UEFI spells an architecture.
var efiArch = map[string]string{"amd64": "x64", "arm64": "aa64"}

// takeBootFiles moves the kernel, the stub and the boot loaders out of the tree.
func (r *Root) takeBootFiles(arch string) error {
	kernels := r.Tree.Glob(kernelPrefix + "*")
	if len(kernels) != 1 {
		return manifests.Inputf("an image has one kernel, and its packages hold %d; choose it with image.kernel.flavor, not image.packages", len(kernels))
	}
	r.Release = strings.TrimPrefix(kernels[0].Path, kernelPrefix)
	for _, part := range []struct {
		path string
		to   *tree.Content
	}{
		{kernels[0].Path, &r.Kernel},
		{loaderFolder + "/linux" + efiArch[arch] + ".efi.stub", &r.Stub},
		{loaderFolder + "/systemd-boot" + efiArch[arch] + ".efi", &r.Loader},
	} {
		e, ok := r.Tree.Follow(part.path)
		if !ok || !isFile(e) {
			return manifests.Inputf("the image needs %s to boot; has a layer dropped it?", part.path)
		}
		*part.to = e.Content
		r.Tree.Remove(part.path)
		r.Tree.Remove(e.Path)
	}
	r.Tree.Remove(loaderFolder)
	if arch == "amd64" {
		return r.takeGRUB()
	}
	return nil
}

// grubNotice stands in for the copyright file of grub-common, to which grub-pc-bin links.
const grubNotice = `GNU GRUB, the disk's boot loader for BIOS, is copyright the Free Software Foundation, Inc.
Its licence is the GNU General Public License, version 3 or later: see /usr/share/common-licenses/GPL-3.
Its source is Debian's package grub2, whose file debian/copyright has the details.
`

// takeGRUB finds none if a layer has dropped it, or stands in for the kernel's. Only UEFI starts that image.
func (r *Root) takeGRUB() error {
	r.GRUB = grub.Files{}
	for _, e := range r.Tree.Glob(grub.Folder + "/*") {
		r.GRUB[path.Base(e.Path)] = e.Content
	}
	r.Tree.Remove(grub.Folder)
	const copyright = docFolder + "grub-common/copyright"
	if _, there := r.Tree.Get(copyright); there || len(r.GRUB) == 0 {
		return nil
	}
	return r.Tree.Add(file(copyright, []byte(grubNotice)))
}

// markRelease adds to Debian's os-release, whose ID stays for scanners to go by.
func markRelease(t *tree.Tree, packages []debian.Unpacked) error {
	text, err := readText(t, osReleasePath)
	if err != nil {
		return err
	}
	h := sha256.New()
	for _, p := range packages {
		h.Write(p.SHA256[:])
	}
	marked := fmt.Appendf(nil, "%s\nIMAGE_ID=kiln\nBUILD_ID=%x\n", strings.TrimSpace(text), h.Sum(nil)[:8])
	return t.Replace(file(osReleasePath, marked))
}
