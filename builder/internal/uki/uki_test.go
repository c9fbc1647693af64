package uki_test

import (
	"bytes"
	"debug/pe"
	"errors"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/internal/uki"
	"github.com/kiln/kiln/manifests"
)

func parts(t *testing.T) uki.Parts {
	p := fixture.Parts(t)
	return uki.Parts{Stub: p.Stub, Kernel: p.Kernel, Initrd: p.Initrd, Cmdline: "quiet", OSRelease: "ID=test\n"}
}

func TestSectionsAreWholeAndApart(t *testing.T) {
	p := parts(t)
	image, err := uki.Build(p)
	fixture.Must(t, err)
	f, err := pe.NewFile(bytes.NewReader(image))
	fixture.Must(t, err)
	for name, want := range map[string][]byte{".linux": p.Kernel, ".initrd": p.Initrd, ".cmdline": []byte(p.Cmdline), ".osrel": []byte(p.OSRelease)} {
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

func TestRefusals(t *testing.T) {
	for want, spoil := range map[string]func(*uki.Parts){
		"stub: not a 64-bit":   func(p *uki.Parts) { p.Stub = p.Stub[:len(p.Stub)/2] },
		"kernel: not a 64-bit": func(p *uki.Parts) { p.Kernel = []byte("\x1f\x8b") },
		"the kernel is for arm64": func(p *uki.Parts) {
			p.Kernel = bytes.Replace(p.Kernel, []byte("PE\x00\x00\x64\x86"), []byte("PE\x00\x00\x64\xaa"), 1)
		},
		"needs an initrd":        func(p *uki.Parts) { p.Initrd = nil },
		"fewer kernel arguments": func(p *uki.Parts) { p.Cmdline = strings.Repeat("a", 2048) },
	} {
		p := parts(t)
		spoil(&p)
		_, err := uki.Build(p)
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, manifests.ErrInput) != strings.Contains(want, "arguments") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
