package grub

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/bios"
)

//go:embed choose.cfg
var chooseTemplate string

// choose is the script in the core.
func choose() string {
	return strings.NewReplacer(
		"@ENTRIES@", osimage.EntriesDir,
		"@TRIED@", osimage.EntriesDir+"/"+bios.TriedFile,
		"@SCRIPT@", blocks(osimage.Span{Start: bios.ScriptStart, Size: bios.ScriptSize}),
	).Replace(chooseTemplate)
}

// blocks is GRUB's name for a range of a device.
func blocks(s osimage.Span) string {
	return fmt.Sprintf("%d+%d", s.Start/osimage.SectorSize, osimage.RoundUp(s.Size, osimage.SectorSize)/osimage.SectorSize)
}

// Script returns the script of a kernel image, given where in its file the kernel and the initrd are.
// It may rely on $image, the file as a device, and on $extra, the hypervisor's arguments.
func Script(kernel, initrd osimage.Span, cmdline string) ([]byte, error) {
	if kernel.Start%osimage.SectorSize != 0 || initrd.Start%osimage.SectorSize != 0 {
		return nil, fmt.Errorf("the stub's sections are not aligned to %d bytes, so GRUB cannot read them", osimage.SectorSize)
	}
	words := []string{bios.Arg}
	for word := range strings.FieldsSeq(cmdline) {
		words = append(words, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	const script = "if linux \"${image}%s\" %s $extra; then\n  if initrd \"${image}%s\"; then boot; fi\nfi\n"
	return fmt.Appendf(nil, script, blocks(kernel), strings.Join(words, " "), blocks(initrd)), nil
}
