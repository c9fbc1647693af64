package rootfs

import (
	"testing"

	"github.com/kiln/kiln/builder/internal/grub"
	"github.com/kiln/kiln/builder/source/debian"
)

func TestGRUBIsTakenIfThePackagesHaveIt(t *testing.T) {
	const copyright = docFolder + "grub-common/copyright"
	uefi := pkg("x64", strs{loaderFolder + "/linuxx64.efi.stub": "stub", loaderFolder + "/systemd-bootx64.efi": "loader"})
	bin, common := pkg("grub-pc-bin", strs{grub.Folder + "/boot.img": "code"}), pkg("grub-common", strs{copyright: "Debian's"})
	for notice, packages := range map[string][]debian.Unpacked{"absent": {uefi}, grubNotice: {uefi, bin}, "Debian's": {uefi, bin, common}} {
		in := complete(t, Input{Packages: packages})
		in.Arch = "amd64"
		root, err := Build(t.Context(), in)
		if err != nil || (len(root.GRUB) == 0) != (notice == "absent") {
			t.Fatalf("took %v from %d packages: %v", root.GRUB, len(packages), err)
		}
		expect(t, root.Tree, strs{grub.Folder: "absent", copyright: notice})
	}
}
