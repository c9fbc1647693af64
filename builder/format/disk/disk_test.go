package disk_test

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/format/disk"
	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

func TestReferenceToolsAcceptTheDisk(t *testing.T) {
	p := fixture.Parts(t)
	p.KernelArgs = []string{"nosmt", "kiln.install.disk=S1"}
	d := fixture.Disk(t, p)
	name := fixture.Create(t, func(f *os.File) error { return d.Image.WriteFile(t.Context(), f) })
	if out := fixture.Run(t, "sfdisk", "--verify", name); !strings.HasPrefix(out, name+":\nNo errors detected.\n") {
		t.Error(out)
	}
	var dump struct {
		PartitionTable struct {
			Partitions []struct {
				Start, Size      int64
				Type, UUID, Name string
			}
		}
	}
	fixture.Must(t, json.Unmarshal([]byte(fixture.Run(t, "sfdisk", "--json", name)), &dump))
	parts := dump.PartitionTable.Partitions
	if len(parts) != 3 {
		t.Fatalf("%+v", parts)
	}
	if guids := strings.ToLower(strings.ReplaceAll(parts[2].UUID+parts[1].UUID, "-", "")); guids != d.Boot.RootHash.String() {
		t.Errorf("the GUIDs spell %s, not the root hash", guids)
	}
	if out := fixture.Run(t, "sfdisk", "--list", name); !strings.Contains(out, "512M EFI System") || !strings.Contains(out, "32M Linux root verity (x86-64)") || !strings.Contains(out, "2M Linux root (x86-64)") {
		t.Error(out)
	}
	extract := func(i int) string {
		im := sparse.Image{Size: parts[i].Size * 512}
		im.Put(0, io.NewSectionReader(d.Image, parts[i].Start*512, min(im.Size, 4*osimage.MiB))) // The rest is zeros.
		return fixture.Create(t, func(f *os.File) error { return im.WriteFile(t.Context(), f) })
	}
	esp, tree, root := extract(0), extract(1), extract(2)
	if out := fixture.Run(t, "fsck.vfat", "-n", esp); strings.Count(out, "\n") != 2 {
		t.Error(out)
	}
	if out := fixture.Run(t, "mtype", "-i", esp, "::"+osimage.UKIPath(1, d.Boot.RootHash)); !strings.Contains(out, d.Boot.Cmdline("amd64")+" nosmt kiln.install.disk=S1") {
		t.Error("the kernel image lacks its command line")
	}
	fixture.Run(t, "veritysetup", "verify", root, tree, d.Boot.RootHash.String())
	fixture.Run(t, "unsquashfs", "-cat", root, "noise")
}

func TestWrongInput(t *testing.T) {
	for want, spoil := range map[string]func(*disk.Parts){
		"the root takes 2 MiB and its slot has 1 MiB": func(p *disk.Parts) { p.Slot = osimage.MiB },
		"whole number of MiB":                         func(p *disk.Parts) { p.Slot++ },
		"at least 9GiB":                               func(p *disk.Parts) { p.Capacity = 8 * osimage.GiB },
		"amd64 and arm64":                             func(p *disk.Parts) { p.Arch = "riscv64" },
		`"kiln.slot=1"`:                               func(p *disk.Parts) { p.KernelArgs = []string{"kiln.slot=1"} },
		`"a b"`:                                       func(p *disk.Parts) { p.KernelArgs = []string{"a b"} },
	} {
		p := fixture.Parts(t)
		spoil(&p)
		if _, err := disk.Assemble(t.Context(), p); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
