package disk_test

import (
	"bytes"
	"debug/pe"
	"errors"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/format/disk"
	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

func TestSectionsAreWholeAndApart(t *testing.T) {
	p := fixture.Parts(t)
	d := disk.Disk{Parts: p}
	files, err := d.BootFiles()
	fixture.Must(t, err)
	f, err := pe.NewFile(bytes.NewReader(files[osimage.UKIPath(1, d.Boot.RootHash)]))
	fixture.Must(t, err)
	for name, want := range map[string][]byte{".linux": p.Kernel, ".initrd": p.Initrd, ".cmdline": []byte(d.Cmdline()), ".osrel": []byte("ID=kiln\nPRETTY_NAME=Kiln\n")} {
		s := f.Section(name)
		if data, err := s.Data(); err != nil || !bytes.Equal(data[:s.VirtualSize], want) {
			t.Errorf("%s differs (%v)", name, err)
		}
	}
	var end uint32
	for _, s := range f.Sections {
		if s.VirtualAddress < end {
			t.Errorf("%s overlaps the section before it", s.Name)
		}
		end = s.VirtualAddress + s.VirtualSize
	}
	if size := f.OptionalHeader.(*pe.OptionalHeader64).SizeOfImage; size < end {
		t.Errorf("the image declares %d bytes and uses %d", size, end)
	}
}

// A pushed image carries the signature of its installer, which a later release must make byte for byte.
func TestAnInstallerWithoutGRUBHasOnlySystemdsSections(t *testing.T) {
	d := disk.Disk{Parts: fixture.Parts(t)}
	d.Parts.BIOS = nil
	files, err := d.InstallerFiles(nil)
	fixture.Must(t, err)
	stub, err := pe.NewFile(bytes.NewReader(d.Parts.Stub))
	fixture.Must(t, err)
	f, err := pe.NewFile(bytes.NewReader(files[osimage.UKIPath(1, d.Boot.RootHash)]))
	fixture.Must(t, err)
	var added []string
	for _, s := range f.Sections[len(stub.Sections):] {
		added = append(added, s.Name)
	}
	if got := strings.Join(added, " "); got != ".osrel .cmdline .initrd .linux" || len(files) != 3 {
		t.Errorf("it has the sections %s, among %d files", got, len(files))
	}
}

func TestKernelImageRefusals(t *testing.T) {
	for want, spoil := range map[string]func(*disk.Parts){
		"stub: not a 64-bit":   func(p *disk.Parts) { p.Stub = p.Stub[:len(p.Stub)/2] },
		"kernel: not a 64-bit": func(p *disk.Parts) { p.Kernel = []byte("\x1f\x8b") },
		"the kernel is for arm64": func(p *disk.Parts) {
			p.Kernel = bytes.Replace(p.Kernel, []byte("PE\x00\x00\x64\x86"), []byte("PE\x00\x00\x64\xaa"), 1)
		},
		"needs an initrd": func(p *disk.Parts) { p.Initrd = nil },
		"fewer kernel arguments": func(p *disk.Parts) {
			p.KernelArgs = []string{strings.Repeat("a", 2047-len(disk.Disk{Parts: *p}.Cmdline()))}
		},
	} {
		p := fixture.Parts(t)
		spoil(&p)
		_, err := disk.Disk{Parts: p}.BootFiles()
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, manifests.ErrInput) != strings.Contains(want, "arguments") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
