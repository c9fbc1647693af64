package inspect_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/format"
	"github.com/kiln/kiln/builder/format/disk"
	"github.com/kiln/kiln/builder/inspect"
	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

func file(path, content string) tree.Entry {
	return tree.Entry{Path: path, Mode: 0o644, Content: tree.Bytes([]byte(content))}
}

func parts(t *testing.T, etcd, bash string, more ...tree.Entry) disk.Parts {
	return fixture.Parts(t, append(more,
		file(osimage.ContentsPath, `{"version":1,"kubernetes":"1.37.2","arch":"amd64","components":{"etcd":"`+etcd+`"},"images":[{"ref":"a/b:1","digest":"sha256:00"}]}`),
		file("/var/lib/dpkg/status", "Package: bash\nVersion: "+bash+"\nDescription: a\n shell\n\nPackage: tar\nVersion: 1\n"),
		file("/usr/lib/modules/6.12-test/modules.dep", ""))...)
}

func write(t *testing.T, name string, p disk.Parts) string {
	format, err := format.Lookup(name)
	fixture.Must(t, err)
	return fixture.Create(t, func(f *os.File) error { return format.Write(t.Context(), f, fixture.Disk(t, p)) })
}

func open(t *testing.T, path string) *inspect.Image {
	im, err := inspect.Open(t.Context(), path, t.TempDir())
	fixture.Must(t, err)
	t.Cleanup(im.Close)
	return im
}

func refused(t *testing.T, path, want string) {
	t.Helper()
	if _, err := inspect.Open(t.Context(), path, t.TempDir()); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), want) {
		t.Errorf("want %q, got %v", want, err)
	}
}

func flip(t *testing.T, path string, at int64) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	fixture.Must(t, err)
	defer f.Close()
	b := []byte{0}
	_, readErr := f.ReadAt(b, at)
	_, writeErr := f.WriteAt([]byte{^b[0]}, at)
	fixture.Must(t, errors.Join(readErr, writeErr))
}

func TestEveryFormatGivesTheSameReport(t *testing.T) {
	p := parts(t, "3.7.4", "5.2")
	p.Signer = fixture.Signer(t)
	want := open(t, write(t, "raw", p)).Report
	if got := fmt.Sprint(want.Packages, want.Components, want.Kernel, want.Disk.SignedBy.Subject, want.Disk.RootHash); got !=
		"map[bash:5.2 tar:1] map[etcd:3.7.4]6.12-testCN=Test db"+fixture.Disk(t, p).Boot.RootHash.String() {
		t.Error(got)
	}
	for _, name := range format.Names() {
		path := write(t, name, p)
		got := open(t, path).Report
		if want.Format, want.Size = name, got.Size; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v", name, got)
		}
		fixture.Must(t, os.Truncate(path, min(got.Size/2, 2*osimage.MiB)))
		refused(t, path, "cut short")
	}
}

func TestWhatQEMUConvertedIsReadToo(t *testing.T) {
	raw, converted := write(t, "raw", parts(t, "1", "1")), t.TempDir()+"/converted"
	for _, args := range [][]string{{"qcow2", "-c"}, {"qcow2", "-o", "compat=0.10"}, {"vmdk", "-o", "subformat=streamOptimized"}} {
		fixture.Run(t, "qemu-img", slices.Concat([]string{"convert", "-O"}, args, []string{raw, converted})...)
		if got := open(t, converted).Report.Format; got != args[0] {
			t.Errorf("%q is taken for %s", args, got)
		}
	}
}

func TestRefusals(t *testing.T) {
	refused(t, t.TempDir(), "is not a file")
	refused(t, t.TempDir()+"/missing", "no such file")
	refused(t, fixture.File(t, nil), "not an image that Kiln built")
	refused(t, fixture.File(t, fixture.Noise(osimage.MiB)), "not an image that Kiln built")
	refused(t, write(t, "raw", fixture.Parts(t)), "it has no "+osimage.ContentsPath)
	zeros := fixture.File(t, make([]byte, 2*osimage.MiB))
	fixture.Run(t, "zstd", zeros)
	refused(t, zeros+".zst", "not an image that Kiln built")

	p := parts(t, "1", "1")
	p.Signer = fixture.Signer(t)
	raw, plan := write(t, "raw", p), osimage.NewPlan(p.Slot)
	for at, want := range map[int64]string{
		plan.RootA.Start + 500_000:                 "does not match its root hash",
		plan.VerityA.Start + osimage.BlockSize:     "does not match its root hash",
		plan.ESP.Start + osimage.MiB + (400 << 10): "signature does not match",
	} {
		flip(t, raw, at)
		refused(t, raw, want)
		flip(t, raw, at)
	}
}

func TestDamagedHeadersAreRefusedOrHarmless(t *testing.T) {
	p, random := parts(t, "1", "1"), rand.New(rand.NewPCG(1, 1))
	for name, start := range map[string]int64{"qcow2": 0, "vmdk": -1024, "raw": osimage.MiB} {
		path := write(t, name, p)
		want := open(t, path).Report
		for range 40 {
			at := (start+want.Size)%want.Size + random.Int64N(80)
			flip(t, path, at)
			if im, err := inspect.Open(t.Context(), path, ""); err == nil {
				if im.Close(); !reflect.DeepEqual(im.Report, want) {
					t.Errorf("%s, byte %d: %+v", name, at, im.Report)
				}
			} else if !errors.Is(err, manifests.ErrInput) {
				t.Errorf("%s, byte %d: %v", name, at, err)
			}
			flip(t, path, at)
		}
	}
}

func TestDiff(t *testing.T) {
	long, tool := strings.Repeat("a", 300_000), file("/tool", "x")
	before := parts(t, "3.7.4", "5.2", file("/gone", "x"), file("/long", long+"a"), file("/same", long), tool)
	tool.Mode = 0o755
	after := parts(t, "3.7.5", "5.3", file("/new", "x"), file("/long", long+"b"), file("/same", long), tool)
	after.KernelArgs = []string{"nosmt"}
	summary := func(a, b string) (lines []string) {
		d, err := inspect.Diff(t.Context(), open(t, a), open(t, b))
		fixture.Must(t, err)
		for _, c := range d.Components {
			lines = append(lines, c.Kind+" "+c.Name)
		}
		for _, f := range d.Files {
			lines = append(lines, fmt.Sprint(f.Path, " ", f.From != nil, f.To != nil, f.Content))
		}
		return lines
	}
	want := []string{
		"boot arguments", "boot root hash", "component etcd", "package bash",
		"/gone true false false", "/long true true true", "/new false true false", "/tool true true false",
		osimage.ContentsPath + " true true true", "/var/lib/dpkg/status true true true",
	}
	raw := write(t, "raw", before)
	if got := summary(raw, write(t, "qcow2", after)); !slices.Equal(got, want) {
		t.Errorf("%q", got)
	}
	root, err := io.ReadAll(before.Root)
	fixture.Must(t, err)
	if got := summary(raw, fixture.File(t, root)); got != nil {
		t.Errorf("a disk and its own root: %q", got)
	}
}
