package squashfs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/need"
)

var stamp = time.Unix(1700000000, 0)

func dir(path string) tree.Entry { return tree.Entry{Path: path, Kind: tree.Dir, Mode: 0o755} }

func file(path string, data []byte) tree.Entry {
	return tree.Entry{Path: path, Mode: 0o644, Content: tree.Bytes(data)}
}

// noise draws from the first spread byte values, so a small spread compresses.
func noise(seed uint64, size, spread int) []byte {
	r, b := rand.New(rand.NewPCG(seed, 0)), make([]byte, size)
	for i := range b {
		b[i] = byte(r.IntN(spread))
	}
	return b
}

// sample has every kind of entry, and sizes on each side of every boundary.
func sample() []tree.Entry {
	setuid := file("/bin/su", noise(1, 3000, 4))
	setuid.Mode, setuid.UID, setuid.GID = 0o6755, 1000, 4000000000
	entries := []tree.Entry{
		dir("/"), dir("/bin"), dir("/bin.d"), dir("/many"), dir("/sizes"), setuid,
		{Path: "/tmp", Kind: tree.Dir, Mode: 0o1777},
		{Path: "/a-link", Kind: tree.Hardlink, Target: "/bin/su"},
		{Path: "/tmp/link", Kind: tree.Hardlink, Target: "/bin/su"},
		{Path: "/sh", Kind: tree.Symlink, Mode: 0o777, Target: strings.Repeat("../", 400) + "bin/su"},
		{Path: "/null", Kind: tree.CharDevice, Mode: 0o666, Major: 1, Minor: 3},
		{Path: "/nvme", Kind: tree.BlockDevice, Mode: 0o660, GID: 6, Major: 259, Minor: 70000},
		{Path: "/fifo", Kind: tree.FIFO, Mode: 0o600},
		file("/"+strings.Repeat("n", maxName), []byte("long")),
		file("/caf\xe9 \u00e9", []byte("not UTF-8")),
		file("/zeros", make([]byte, 3*blockSize)),
		file("/random", noise(2, 2*blockSize+5, 256)),
		file("/random-copy", noise(2, 2*blockSize+5, 256)),
	}
	for i, size := range []int{0, 1, blockSize - 1, blockSize, blockSize + 1, segmentBlocks * blockSize, segmentBlocks*blockSize + 1} {
		entries = append(entries, file(fmt.Sprintf("/sizes/%d", size), noise(uint64(i), size, 3)))
	}
	for i := range 2500 {
		entries = append(entries, file(fmt.Sprintf("/many/a-rather-long-name-%d", i), noise(uint64(i), i%900, 16)))
	}
	return entries
}

func write(t *testing.T, entries []tree.Entry, c *cache.Cache) (string, error) {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "root.squashfs"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	size, err := Write(t.Context(), f, entries, Options{Time: stamp, Cache: c})
	if info, _ := f.Stat(); err == nil && (size != info.Size() || size%4096 != 0) {
		t.Errorf("reported %d bytes and wrote %d", size, info.Size())
	}
	return f.Name(), err
}

func image(t *testing.T, entries []tree.Entry, c *cache.Cache) []byte {
	t.Helper()
	name, err := write(t, entries, c)
	if err != nil {
		t.Fatal(err)
	}
	b, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func openCache(t *testing.T) (*cache.Cache, string) {
	t.Helper()
	folder := t.TempDir()
	c, err := cache.Open(folder)
	if err != nil {
		t.Fatal(err)
	}
	return c, folder
}

func TestUnsquashfsReadsIt(t *testing.T) {
	entries := slices.DeleteFunc(sample(), func(e tree.Entry) bool { return e.Major != 0 }) // Only root could make those.
	for _, entries := range [][]tree.Entry{entries, {dir("/")}, {dir("/"), file("/large", noise(1, blockSize, 9))}} {
		name, err := write(t, entries, nil)
		if err != nil {
			t.Fatal(err)
		}
		dest := filepath.Join(t.TempDir(), "root")
		out, err := exec.Command(need.Tool(t, "unsquashfs"), "-quiet", "-no-progress", "-strict-errors", "-d", dest, name).CombinedOutput()
		if err != nil || len(out) > 0 {
			t.Fatalf("unsquashfs: %v\n%s", err, out)
		}
		for _, e := range entries {
			if e.Kind == tree.File {
				want, _ := e.Content.ReadAll()
				if got, err := os.ReadFile(dest + e.Path); err != nil || !bytes.Equal(got, want) {
					t.Errorf("%s differs (%v)", e.Path, err)
				}
			}
		}
	}
}

func TestSameBytesWhateverTheCacheCoresAndOrder(t *testing.T) {
	entries := sample()
	want := image(t, entries, nil)
	c, _ := openCache(t)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(7))
	slices.Reverse(entries)
	for _, state := range []string{"cold", "warm"} {
		if !bytes.Equal(image(t, entries, c), want) {
			t.Errorf("a %s cache changed the bytes", state)
		}
	}
}

func TestIdenticalFilesAreStoredOnce(t *testing.T) {
	data := noise(1, 4*blockSize, 256)
	if size := len(image(t, []tree.Entry{dir("/"), file("/a", data), file("/b", data)}, nil)); size > len(data)+4096 {
		t.Errorf("two copies of %d bytes took %d", len(data), size)
	}
}

func TestARebuildReadsOnlyTheNeighboursOfAChange(t *testing.T) {
	c, _ := openCache(t)
	image(t, sample(), c)
	changed := append(sample(), file("/many/a-rather-long-name-1000-new", noise(7, 70000, 16)))
	want := image(t, changed, nil)
	var read atomic.Int64
	for i, e := range changed {
		changed[i].Content.Open = func() (io.ReadCloser, error) {
			read.Add(1)
			return e.Content.Open()
		}
	}
	if !bytes.Equal(image(t, changed, c), want) {
		t.Error("the cache changed the bytes")
	}
	if n := read.Load(); n == 0 || n > 4*packFiles {
		t.Errorf("read %d of %d files", n, len(changed))
	}
}

func TestADamagedCacheIsNeverBelieved(t *testing.T) {
	entries := []tree.Entry{dir("/"), file("/small", []byte("small")), file("/large", noise(1, (segmentBlocks+1)*blockSize, 3))}
	c, folder := openCache(t)
	want := image(t, entries, c)
	stored, _ := filepath.Glob(filepath.Join(folder, "*", "*", "*"))
	if len(stored) != 5 {
		t.Fatalf("expected two runs in three segments, found %q", stored)
	}
	for _, names := range append(slices.Collect(slices.Chunk(stored, 1)), stored[:3], stored) {
		for _, name := range names {
			b, _ := os.ReadFile(name)
			b[len(b)/2] ^= 1
			if err := os.WriteFile(name, b, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if !bytes.Equal(image(t, entries, c), want) {
			t.Errorf("damage to %q reached the image", names)
		}
	}
}

func TestASourceThatFailsAtItsEndLeavesNothingInTheCache(t *testing.T) {
	good := file("/large", noise(1, 3*segmentBlocks*blockSize, 3))
	bad, mismatch := good, errors.New("wrong digest")
	bad.Content.Open = func() (io.ReadCloser, error) {
		return io.NopCloser(io.MultiReader(bytes.NewReader(make([]byte, good.Content.Size)), iotest.ErrReader(mismatch))), nil
	}
	c, _ := openCache(t)
	if _, err := write(t, []tree.Entry{dir("/"), bad}, c); !errors.Is(err, mismatch) {
		t.Fatalf("got %v", err)
	}
	if entries := []tree.Entry{dir("/"), good}; !bytes.Equal(image(t, entries, c), image(t, entries, nil)) {
		t.Error("the wrong bytes were cached")
	}
}

func TestRefusals(t *testing.T) {
	short, long := file("/f", []byte("abc")), file("/f", []byte("abc"))
	short.Content.Size, long.Content.Size = 4, 2
	for want, e := range map[string]tree.Entry{
		"at most 255 bytes":     file("/"+strings.Repeat("n", 256), nil),
		"is not a directory":    file("/missing/f", nil),
		"is not a regular file": {Path: "/l", Kind: tree.Hardlink, Target: "/"},
		"1 to 4095 bytes":       {Path: "/l", Kind: tree.Symlink},
		"no device 4096:0":      {Path: "/d", Kind: tree.CharDevice, Major: 4096},
		"twice":                 dir("/"),
		"fewer than the 4":      short,
		"more than the 2":       long,
	} {
		_, err := write(t, []tree.Entry{dir("/"), e}, nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(want, "bytes") && !errors.Is(err, manifests.ErrInput) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	f, _ := os.Create(filepath.Join(t.TempDir(), "f"))
	defer f.Close()
	if _, err := Write(ctx, f, sample(), Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
