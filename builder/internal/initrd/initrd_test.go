package initrd

import (
	"bytes"
	"encoding/json"
	"errors"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

const dir = "/usr/lib/modules/6.12.0/"

func newRoot(t *testing.T) *tree.Tree {
	files := map[string]string{
		initPath:                "the program",
		dir + "modules.order":   "",
		dir + "modules.builtin": "fs/overlay.ko\nfs/squashfs.ko\n",
		dir + "modules.dep":     "dm-mod.ko:\ndm-bufio.ko: dm-mod.ko\ndm-verity.ko: dm-bufio.ko dm-mod.ko\next4.ko:\ncrc-fast.ko:\nvirtio_blk.ko:\nsound.ko:\n",
		dir + "modules.alias":   "# A comment.\nalias crc32c crc_fast\nalias fs-ext4 ext4\nalias devname:mapper/control dm_mod\nalias virtio:d02v* virtio_blk\nalias pci:v1* sound\n",
		dir + "modules.softdep": "softdep ext4 pre: crc32c post: sound\n",
	}
	for _, name := range strings.Fields("dm-mod dm-bufio dm-verity ext4 crc-fast virtio_blk sound") {
		files[dir+name+".ko"] = "code of " + name
	}
	root := tree.New()
	for path, text := range files {
		if err := root.Add(tree.Entry{Path: path, Content: tree.Bytes([]byte(text))}); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func build(t *testing.T, root *tree.Tree) ([]byte, error) {
	c, err := cache.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	content, err := Build(t.Context(), root, c)
	if err != nil {
		return nil, err
	}
	return content.ReadAll()
}

func TestHoldsInitAndOnlyTheDriversThatBootNeeds(t *testing.T) {
	packed, err := build(t, newRoot(t))
	if again, _ := build(t, newRoot(t)); err != nil || !bytes.Equal(packed, again) {
		t.Fatalf("two builds differ: %v", err)
	}
	archive := fixture.Pipe(t, packed, "zstd", "-d")
	for name, want := range map[string]string{"init": "the program", "drivers/dm_verity.ko": "code of dm-verity", "drivers/sound.ko": ""} {
		if got := fixture.Pipe(t, archive, "cpio", "-i", "--to-stdout", name); string(got) != want {
			t.Errorf("%s holds %q", name, got)
		}
	}
	var got []osimage.Driver
	err = json.Unmarshal(fixture.Pipe(t, archive, "cpio", "-i", "--to-stdout", osimage.DriversPath[1:]), &got)
	want := []osimage.Driver{
		{Name: "dm_mod"}, {Name: "dm_bufio", After: []string{"dm_mod"}}, {Name: "dm_verity", After: []string{"dm_mod", "dm_bufio"}},
		{Name: "crc_fast"}, {Name: "ext4", After: []string{"crc_fast"}}, {Name: "virtio_blk", Devices: []string{"virtio:d02v*"}},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v, %v\nwant %v", got, err, want)
	}
}

func TestNetworkAddsOnlyCardsAndWhatTheyNeed(t *testing.T) {
	root := newRoot(t)
	const card = "kernel/drivers/net/ethernet/e1000.ko"
	for name, text := range map[string]string{
		card: "code", "mii.ko": "code", "modules.alias": "alias pci:v8086* e1000\nalias pci:v1* sound\n",
		"modules.dep": card + ": mii.ko dm-mod.ko\nmii.ko:\nsound.ko:\ndm-mod.ko:\ndm-verity.ko: dm-mod.ko\n",
	} {
		root.Remove(dir + name)
		if err := root.Add(tree.Entry{Path: dir + name, Content: tree.Bytes([]byte(text))}); err != nil {
			t.Fatal(err)
		}
	}
	entries, err := networkContents(root)
	var got []string
	for _, e := range entries {
		got = append(got, e.Path)
	}
	if want := "/ /drivers /drivers/e1000.ko /drivers/mii.ko /drivers/network.json"; err != nil || strings.Join(got, " ") != want {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestRefusesARootThatCouldNotBoot(t *testing.T) {
	for missing, want := range map[string]string{
		initPath: "has no /usr/bin/kiln-boot", dir + "dm-verity.ko": "no module dm_verity", dir + "modules.order": "holds 0", dir + "modules.dep": "has no modules.dep",
	} {
		root := newRoot(t)
		root.Remove(missing)
		if _, err := build(t, root); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("without %s: got %v, want %q", missing, err, want)
		}
	}
}

func TestFurtherDriversComeWithTheirFirmware(t *testing.T) {
	module := func(info string) tree.Content {
		object := filepath.Join(t.TempDir(), "module")
		fixture.Run(t, "objcopy", "-I", "binary", "-O", "elf64-little", "--rename-section", ".data=.modinfo", fixture.File(t, []byte(info)), object)
		return tree.Bytes(fixture.Read(t, object))
	}
	root := newRoot(t)
	fixture.Must(t, root.Replace(tree.Entry{Path: dir + "sound.ko", Content: module("firmware=card/a.bin\x00firmware=absent.bin\x00")}))
	fixture.Must(t, root.Replace(tree.Entry{Path: dir + "ext4.ko", Content: module("license=GPL\x00")}))
	fixture.Must(t, root.Replace(tree.Entry{Path: dir + "crc-fast.ko", Content: module("license=GPL\x00")}))
	for _, name := range []string{"card/a.bin", "card/b.bin"} {
		fixture.Must(t, root.Add(tree.Entry{Path: "/usr/lib/firmware/" + name, Content: tree.Bytes([]byte(name))}))
	}
	// A module, an alias, and one that is built in.
	entries, err := contents(root, "sound", "fs-ext4", "overlay")
	fixture.Must(t, err)
	var got []string
	for _, e := range entries {
		if strings.HasSuffix(e.Path, ".bin") || strings.HasSuffix(e.Path, "sound.ko") {
			got = append(got, e.Path)
		}
		if e.Path == osimage.DriversPath {
			var drivers []osimage.Driver
			text, err := e.Content.ReadAll()
			fixture.Must(t, errors.Join(err, json.Unmarshal(text, &drivers)))
			for _, d := range drivers {
				if d.Always {
					got = append(got, d.Name)
				}
			}
		}
	}
	if want := "ext4 sound /drivers/sound.ko /lib/firmware/card/a.bin"; strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
