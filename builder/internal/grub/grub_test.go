package grub

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ulikunitz/xz/lzma"

	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/bios"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/need"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func installed(t *testing.T) Files {
	entries, err := os.ReadDir(Folder)
	if err != nil {
		need.Missing(t, "grub-pc-bin is not installed")
	}
	files := Files{}
	for _, e := range entries {
		data, err := os.ReadFile(filepath.Join(Folder, e.Name()))
		must(t, err)
		files[e.Name()] = tree.Bytes(data)
	}
	return files
}

func build(t *testing.T, f Files) (bios.Loader, error) {
	c, err := cache.Open(t.TempDir())
	must(t, err)
	return f.Loader(t.Context(), c)
}

func save(t *testing.T, data []byte) string {
	name := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(name, data, 0o600))
	return name
}

func run(t *testing.T, tool string, args ...string) {
	t.Helper()
	if out, err := exec.Command(need.Tool(t, tool), args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", tool, err, out)
	}
}

// open returns a core's code, but for the size of its compressed part, and that part's content.
func open(t *testing.T, core []byte, unpacker int64) (code, plain []byte) {
	const atSizes = osimage.SectorSize + 8
	packed := core[osimage.SectorSize+unpacker:][:le.Uint32(core[atSizes:])]
	header := le.AppendUint64([]byte{0x5d, 0, 0, 1, 0}, uint64(le.Uint32(core[atSizes+4:])))
	r, err := lzma.NewReader(bytes.NewReader(slices.Concat(header, packed)))
	must(t, err)
	plain, err = io.ReadAll(r)
	must(t, err)
	const atCount = 508
	return slices.Concat(core[:atCount], core[atCount+2:atSizes], core[atSizes+4:osimage.SectorSize+unpacker]), plain
}

func TestTheCoreIsWhatGrubMkimageMakes(t *testing.T) {
	files := installed(t)
	loader, err := build(t, files)
	must(t, err)
	must(t, loader.Check())
	if again, _ := build(t, files); !bytes.Equal(loader, again) {
		t.Error("two builds differ")
	}
	order, err := files.inOrder()
	must(t, err)
	script := record.Pad([]byte(choose()), osimage.SectorSize)
	made := save(t, nil)
	run(t, "grub-mkimage", append([]string{"-o", made, "-O", "i386-pc", "-d", Folder, "-m", save(t, script), "-c", save(t, []byte(config(len(script)))), "-p", prefix}, order...)...)
	reference, err := os.ReadFile(made)
	must(t, err)

	// The tool's core expects to follow the first sector.
	_, core := loader.At(osimage.SectorSize)
	code, plain := open(t, core, files["lzma_decompress.img"].Size)
	wantCode, wantPlain := open(t, reference, files["lzma_decompress.img"].Size)
	if !bytes.Equal(code, wantCode) || !bytes.Equal(plain, wantPlain) {
		t.Errorf("the code is the same: %t; the content has %d bytes, and the tool's %d", bytes.Equal(code, wantCode), len(plain), len(wantPlain))
	}
}

func TestAMissingFileIsNamed(t *testing.T) {
	files := installed(t)
	delete(files, "fshelp.mod")
	if _, err := build(t, files); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), Folder+"/fshelp.mod") {
		t.Errorf("got %v", err)
	}
}

func TestArgumentsStayWords(t *testing.T) {
	script, err := Script(osimage.Span{Start: 1024, Size: 513}, osimage.Span{Start: 4096, Size: 512}, `a=$b;reboot it's /* }`)
	must(t, err)
	if want := `"${image}2+2" kiln.firmware=bios 'a=$b;reboot' 'it'\''s' '/*' '}' $extra;`; !bytes.Contains(script, []byte(want)) {
		t.Errorf("got %s", script)
	}
	run(t, "grub-script-check", save(t, script))
	run(t, "grub-script-check", save(t, []byte(choose())))
	if _, err := Script(osimage.Span{Start: 1000}, osimage.Span{}, ""); err == nil {
		t.Error("a kernel in the middle of a sector was accepted")
	}
}
