// Package grub puts the boot loader for BIOS together from the plain files of
// grub-pc-bin, as grub-mkimage would, and writes the scripts that it runs.
package grub

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/ulikunitz/xz/lzma"

	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/bios"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// Folder is where Debian keeps the files.
const Folder = "/usr/lib/grub/i386-pc"

// Files are those of Folder, by name.
type Files map[string]tree.Content

// modules are all that the scripts use. A later image's script runs in this core, so remove none.
var modules = []string{
	"biosdisk", "part_gpt", "fat", "memdisk", "loopback", "linux", "configfile", "regexp", "test",
	"loadenv", "smbios", "keystatus", "serial", "echo", "sleep", "reboot",
}

// prefix makes the first partition of the disk that the BIOS started GRUB's root.
const prefix = "(,gpt1)/"

var le = binary.LittleEndian

// Loader returns the boot loader.
func (f Files) Loader(ctx context.Context, c *cache.Cache) (bios.Loader, error) {
	key := sha256.New()
	fmt.Fprintln(key, cache.ModuleVersion("github.com/ulikunitz/xz"), modules, prefix, choose())
	for _, name := range slices.Sorted(maps.Keys(f)) {
		fmt.Fprintf(key, "%q %x\n", name, f[name].SHA256)
	}
	loader, err := c.Blob(ctx, fmt.Sprintf("grub 1 %x", key.Sum(nil)), f.write)
	if err != nil {
		return nil, fmt.Errorf("making the boot loader for BIOS: %w", err)
	}
	return loader.ReadAll()
}

func (f Files) read(name string) ([]byte, error) {
	content, ok := f[name]
	if !ok {
		return nil, manifests.Inputf("the image needs %s/%s; has a layer dropped it?", Folder, name)
	}
	return content.ReadAll()
}

func (f Files) write(w io.Writer) error {
	plain, err := f.payload()
	if err != nil {
		return err
	}
	packed, err := compress(plain)
	if err != nil {
		return err
	}
	var loader []byte
	for _, part := range []struct {
		name string
		size int
	}{{"boot.img", osimage.SectorSize}, {"cdboot.img", bios.CDSize}, {"diskboot.img", osimage.SectorSize}} {
		data, err := f.read(part.name)
		if err != nil {
			return err
		}
		if len(data) != part.size {
			return fmt.Errorf("%s has %d bytes, not %d", part.name, len(data), part.size)
		}
		loader = append(loader, data...)
	}
	// Some BIOSes name a floppy drive when they start a disk. Without this jump, boot.img corrects that.
	const atDriveCheck, nop = 0x66, 0x90
	loader[atDriveCheck], loader[atDriveCheck+1] = nop, nop

	const atSizes = 8
	unpacker, err := f.read("lzma_decompress.img")
	if err != nil {
		return err
	}
	if len(unpacker) < atSizes+8 {
		return errors.New("lzma_decompress.img is cut short")
	}
	sizes := record.Encode(le, []uint32{uint32(len(packed)), uint32(len(plain))})
	loader = slices.Concat(loader, unpacker[:atSizes], sizes, unpacker[atSizes+len(sizes):], packed)
	_, err = w.Write(record.Pad(loader, osimage.SectorSize))
	return err
}

// The kinds of object that follow GRUB's kernel.
const (
	kindModule = iota
	kindMemdisk
	kindConfig
	kindPrefix
)

// payload is GRUB's kernel as it lies in memory, and then its objects.
func (f Files) payload() ([]byte, error) {
	kernel, err := f.kernel()
	if err != nil {
		return nil, err
	}
	names, err := f.inOrder()
	if err != nil {
		return nil, err
	}
	var objects []byte
	add := func(kind uint32, data []byte) {
		data = record.Pad(data, 4)
		objects = append(le.AppendUint32(le.AppendUint32(objects, kind), uint32(8+len(data))), data...)
	}
	for _, name := range names {
		data, err := f.read(name + ".mod")
		if err != nil {
			return nil, err
		}
		add(kindModule, data)
	}
	// The kernel's own parser knows no loop or condition, so its one line hands over to a module's.
	script := record.Pad([]byte(choose()), osimage.SectorSize)
	add(kindMemdisk, script)
	add(kindConfig, []byte(config(len(script))+"\x00"))
	add(kindPrefix, []byte(prefix+"\x00"))
	const header = 12
	return slices.Concat(kernel, []byte("mimg"), record.Encode(le, []uint32{header, uint32(header + len(objects))}), objects), nil
}

func config(scriptSize int) string {
	return "source (memdisk)" + blocks(osimage.Span{Size: int64(scriptSize)}) + "\n"
}

func (f Files) kernel() ([]byte, error) {
	data, err := f.read("kernel.img")
	if err != nil {
		return nil, err
	}
	file, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("kernel.img: %w", err)
	}
	const linkedAt = 0x9000
	segments := slices.DeleteFunc(file.Progs, func(p *elf.Prog) bool { return p.Type != elf.PT_LOAD })
	if len(segments) != 1 || segments[0].Vaddr != linkedAt {
		return nil, errors.New("kernel.img is not GRUB's kernel for BIOS")
	}
	return io.ReadAll(segments[0].Open())
}

// inOrder returns modules, each after those that it needs.
func (f Files) inOrder() (names []string, err error) {
	text, err := f.read("moddep.lst")
	needs := map[string][]string{}
	for line := range strings.Lines(string(text)) {
		name, others, _ := strings.Cut(line, ":")
		needs[name] = strings.Fields(others)
	}
	taken := map[string]bool{}
	var take func([]string)
	take = func(list []string) {
		for _, name := range list {
			if !taken[name] {
				taken[name] = true
				take(needs[name])
				names = append(names, name)
			}
		}
	}
	take(modules)
	return names, err
}

// compress returns LZMA without a header, with the properties that GRUB's decoder has built in.
func compress(plain []byte) ([]byte, error) {
	var packed bytes.Buffer
	z, err := lzma.WriterConfig{Properties: &lzma.Properties{LC: 3, PB: 2}, DictCap: 1 << 16, Size: int64(len(plain))}.NewWriter(&packed)
	if err != nil {
		return nil, err
	}
	_, err = z.Write(plain)
	if err := errors.Join(err, z.Close()); err != nil {
		return nil, err
	}
	return packed.Bytes()[lzma.HeaderLen:], nil
}
