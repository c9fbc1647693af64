package kmod

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

const dir = "/usr/lib/modules/6.12.0"

func run(t *testing.T, stdin, tool string, args ...string) string {
	t.Helper()
	cmd := exec.Command(need.Tool(t, tool), args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v: %s", tool, args, err, out)
	}
	return string(out)
}

// assemble makes an object file with the parts of a module that depmod reads.
func assemble(t *testing.T, exports, imports string, info ...string) []byte {
	source := ".section .modinfo,\"a\"\n.asciz \"license=GPL\"\n"
	for _, field := range info {
		source += fmt.Sprintf(".asciz %q\n", field)
	}
	for _, s := range strings.Fields(exports) {
		source += fmt.Sprintf(".section __ksymtab_strings,\"a\"\n.asciz %q\n.data\n__ksymtab_%[1]s: .long 0\n", s)
	}
	source += ".data\nown: .long 0\n"
	for _, s := range strings.Fields(imports) {
		source += ".quad " + s + "\n"
	}
	out := filepath.Join(t.TempDir(), "module.o")
	run(t, source, "as", "-o", out)
	data, err := os.ReadFile(out)
	must.Do(err)
	return data
}

func indexed(t *testing.T, files map[string][]byte) (*tree.Tree, error) {
	root := tree.New()
	for name, data := range files {
		if strings.HasSuffix(name, ".ko") {
			name, data = name+".xz", fixture.Pipe(t, data, "xz", "-0")
		}
		must.Do(root.Add(tree.Entry{Path: dir + "/" + name, Content: tree.Bytes(data), Origin: "linux-image"}))
	}
	c, err := cache.Open(t.TempDir())
	must.Do(err)
	return root, Index(t.Context(), root, c)
}

func writeFile(root, name string, data []byte) {
	path := filepath.Join(root, dir, name)
	must.Do(os.MkdirAll(filepath.Dir(path), 0o755))
	must.Do(os.WriteFile(path, data, 0o644))
	_ = os.Symlink("usr/lib", root+"/lib") // Where older versions of kmod look.
}

// walkTrie gives an index's size, its header and every node, parents first, without the nodes' offsets.
func walkTrie(index []byte) []byte {
	out := fmt.Appendf(nil, "%d %x", len(index), index[:8])
	word := binary.BigEndian.Uint32
	var walk func(reference uint32)
	walk = func(reference uint32) {
		var text []byte
		rest := index[reference&^(hasPrefix|hasChildren|hasValues):]
		out = append(out, '(')
		if reference&hasPrefix != 0 {
			text, rest, _ = bytes.Cut(rest, []byte{0})
			out = append(out, text...)
		}
		if reference&hasChildren != 0 {
			first, last := rest[0], rest[1]
			for rest = rest[2:]; first <= last; first, rest = first+1, rest[4:] {
				if word(rest) != 0 {
					out = append(out, ' ', first)
					walk(word(rest))
				}
			}
		}
		if reference&hasValues != 0 {
			values := word(rest)
			for rest = rest[4:]; values > 0; values-- {
				priority := word(rest)
				text, rest, _ = bytes.Cut(rest[4:], []byte{0})
				out = fmt.Appendf(out, " %d=%s", priority, text)
			}
		}
		out = append(out, ')')
	}
	walk(word(index[8:]))
	return out
}

func TestAgreesWithDepmodAndModprobe(t *testing.T) {
	files := map[string][]byte{
		"kernel/lib/core.ko":     assemble(t, "core_a core_ab", "printk"),
		"kernel/lib/bus-core.ko": assemble(t, "bus_add", "core_a", "alias=bus", "alias=devname:bus/control", "alias=char-major-10-236"),
		"kernel/lib/crc.ko":      assemble(t, "crc", "", "alias=crypto-crc"),
		"kernel/disk/fast.ko":    assemble(t, "", "crc bus_add core_ab", "alias=pci:v01d0[1-3]*", "alias=pci:v02*"),
		"kernel/disk/any.ko":     assemble(t, "", "bus_add", "alias=pci:v02*", "softdep=pre: crypto-crc"),
		orderFile:                []byte("kernel/lib/crc.ko\nkernel/lib/core.ko\nkernel/disk/fast.ko\nkernel/lib/bus-core.ko\nkernel/disk/any.ko\n"),
		builtinFile:              []byte("kernel/fs/ext4/ext4.ko\nkernel/net/af-unix.ko\n"),
		builtinInfoFile:          []byte("ext4.license=GPL\x00ext4.alias=fs-ext4\x00af_unix.alias=net-pf-1\x00"),
	}
	theirs, ours := t.TempDir(), t.TempDir()
	for name, data := range files {
		writeFile(theirs, name, data)
	}
	run(t, "", "depmod", "-C", "/dev/null", "-b", theirs, "6.12.0")

	root, err := indexed(t, files)
	must.Do(err)
	compared := 0
	for _, e := range root.Under(dir) {
		if e.Kind != tree.File {
			continue
		}
		got, err := e.Content.ReadAll()
		must.Do(err)
		want, err := os.ReadFile(theirs + e.Path)
		must.Do(err)
		writeFile(ours, strings.TrimPrefix(e.Path, dir), got)
		if strings.HasSuffix(e.Path, ".symbols") { // depmod lists them in the order of a hash table.
			got = bytes.Join(slices.SortedFunc(bytes.Lines(got), bytes.Compare), nil)
			want = bytes.Join(slices.SortedFunc(bytes.Lines(want), bytes.Compare), nil)
		}
		if strings.HasSuffix(e.Path, ".bin") { // Where in the file a node lies depends on depmod's version.
			got, want = walkTrie(got), walkTrie(want)
		}
		if compared++; !bytes.Equal(got, want) {
			t.Errorf("%s:\ngot  %q\nwant %q", e.Path, got, want)
		}
	}
	if compared != len(files)+10 {
		t.Errorf("there are %d files", compared)
	}

	for query, want := range map[string]string{
		"pci:v01d02x": "fast.ko", "any": "crc.ko", "symbol:bus_add": "bus-core.ko", "af_unix": "builtin af_unix", "fs-ext4": "builtin ext4",
	} {
		if got := run(t, "", "modprobe", "-C", "/dev/null", "-d", ours, "-S", "6.12.0", "--show-depends", query); !strings.Contains(got, want) {
			t.Errorf("modprobe %s: %s", query, got)
		}
	}
}

func TestRefusesBrokenModules(t *testing.T) {
	for want, files := range map[string]map[string][]byte{
		"bad.ko.xz from linux-image: it is not an ELF file": {orderFile: nil, "bad.ko": []byte("text")},
		"in a circle": {orderFile: nil, "a.ko": assemble(t, "a", "b"), "b.ko": assemble(t, "b", "a")},
	} {
		if _, err := indexed(t, files); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
