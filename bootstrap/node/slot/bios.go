package slot

import (
	"io/fs"

	"github.com/kiln/kiln/builder/osimage/bios"
	"github.com/kiln/kiln/builder/osimage/pe"
)

// checkBIOS refuses an image that GRUB cannot start, on a machine that GRUB has started.
func checkBIOS(system fs.FS, image pe.File) error {
	cmdline, _ := fs.ReadFile(system, "proc/cmdline") // Without one, GRUB has started nothing.
	if bios.Started(string(cmdline)) && image.Section(bios.ScriptSection) == nil {
		return refuse("the machine starts by BIOS, and the image only by UEFI; build it with this Kiln and the package grub-pc-bin")
	}
	return nil
}
