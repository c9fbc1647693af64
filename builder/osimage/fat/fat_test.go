package fat_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/esp"
	"github.com/kiln/kiln/builder/osimage/fat"
)

func TestReferenceToolsAndReadDirFindEveryFile(t *testing.T) {
	files := map[string][]byte{
		"/EFI/BOOT/BOOTX64.EFI":        fixture.Noise(100_001),
		"/EFI/Linux/kiln_1_00ff+3.efi": fixture.Noise(4096),
		"/empty":                       nil,
		"/.hidden":                     []byte("a"),
		"/thirteen.char":               []byte("b"),
		"/two words, é.tar.gz":         []byte("c"),
		"/A_B":                         []byte("d"),
		"/A+B":                         []byte("e"),
		"/" + strings.Repeat("n", 255): []byte("f"),
	}
	for i := range 150 {
		files[fmt.Sprintf("/many/the same beginning %d.conf", i)] = fixture.Noise(i)
	}
	for _, size := range []int64{33, 64, 259, 260, 512} {
		im, err := build(fat.Volume{Size: size * osimage.MiB, Label: "TEST", Time: fixture.Time, Files: files})
		fixture.Must(t, err)
		name, dest := fixture.Create(t, func(f *os.File) error { return im.WriteFile(t.Context(), f) }), t.TempDir()
		if out := fixture.Run(t, "fsck.vfat", "-n", name); strings.Count(out, "\n") != 2 {
			t.Errorf("%d MiB: %s", size, out)
		}
		fixture.Run(t, "mcopy", "-s", "-m", "-i", name, "::*", dest)
		if info, err := os.Stat(dest + "/empty"); err != nil || !info.ModTime().Equal(fixture.Time) {
			t.Errorf("%d MiB: wrong time (%v)", size, err)
		}
		for file, want := range files {
			if !bytes.Equal(fixture.Read(t, dest+file), want) {
				t.Errorf("%d MiB: mcopy reads another %s", size, file)
			}
			listed, err := esp.ReadDir(im, path.Dir(file))
			i := slices.IndexFunc(listed, func(f esp.File) bool { return f.Name == path.Base(file) })
			if i < 0 {
				t.Fatalf("%d MiB: %s is not listed (%v)", size, file, err)
			}
			if got, err := listed[i].ReadAll(); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%d MiB: ReadAll reads another %s (%v)", size, file, err)
			}
		}
	}
}

func TestTheTimeZoneDoesNotMatter(t *testing.T) {
	start := func(stamp time.Time) []byte {
		im, err := build(fat.Volume{Size: fat.MinSize, Time: stamp, Files: map[string][]byte{"/a": nil}})
		fixture.Must(t, err)
		b := make([]byte, osimage.MiB)
		_, err = im.ReadAt(b, 0)
		fixture.Must(t, err)
		return b
	}
	if !bytes.Equal(start(fixture.Time), start(fixture.Time.In(time.FixedZone("", 5*3600)))) {
		t.Error("the bytes differ")
	}
}

func TestRefusals(t *testing.T) {
	for _, names := range [][]string{{"a"}, {"/"}, {"/a/../b"}, {"/a?"}, {"/a."}, {"/a", "/A"}, {"/a", "/a/b"}, {"/" + strings.Repeat("n", 256)}} {
		files := map[string][]byte{}
		for _, name := range names {
			files[name] = nil
		}
		if _, err := build(fat.Volume{Size: fat.MinSize, Files: files}); err == nil {
			t.Errorf("%q was accepted", names)
		}
	}
	if _, err := build(fat.Volume{Size: fat.MinSize, Files: map[string][]byte{"/a": make([]byte, fat.MinSize)}}); !errors.Is(err, fat.ErrFull) {
		t.Errorf("a file as large as the volume: %v", err)
	}
}

func TestVolumesKeepTheirBytes(t *testing.T) {
	for size, want := range map[int64]string{33: "6c4bc9b9279efac7", 260: "13fb8a831f0a7612"} {
		im, err := build(fat.Volume{Size: size * osimage.MiB, Start: osimage.MiB, Label: "TEST", Serial: 7, Time: fixture.Time, Files: map[string][]byte{
			"/EFI/BOOT/BOOTX64.EFI": fixture.Noise(9000), "/EFI/Linux/kiln_1_00ff+3.efi": []byte("a"), "/empty": nil,
		}})
		fixture.Must(t, err)
		start := make([]byte, 2*osimage.MiB)
		_, err = im.ReadAt(start, 0)
		if got := fmt.Sprintf("%.8x", sha256.Sum256(start)); err != nil || got != want {
			t.Errorf("%d MiB: got %s, want %s (%v)", size, got, want, err)
		}
	}
}

func TestAChainThatLoopsOrEndsEarlyIsSurvived(t *testing.T) {
	const table, file = 32 * 512, 3 // The root has cluster 2.
	for next, whole := range map[uint32]bool{file: true, 0: false} {
		im, err := build(fat.Volume{Size: fat.MinSize, Files: map[string][]byte{"/a": fixture.Noise(2000)}})
		fixture.Must(t, err)
		start := make([]byte, osimage.MiB)
		_, err = im.ReadAt(start, 0)
		fixture.Must(t, err)
		binary.LittleEndian.PutUint32(start[table+4*file:], next)
		files, err := esp.ReadDir(bytes.NewReader(start), "/")
		fixture.Must(t, err)
		if data, err := files[0].ReadAll(); (err == nil) != whole || cap(data) > 2048 {
			t.Errorf("with %d next, it read %d bytes: %v", next, cap(data), err)
		}
	}
}

func build(v fat.Volume) (sparse.Image, error) {
	image := sparse.Image{Size: v.Size}
	err := v.Lay(image.PutBytes)
	return image, err
}
