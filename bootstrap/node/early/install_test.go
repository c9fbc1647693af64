package early

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/kiln/kiln/builder/osimage"
)

func pack(t *testing.T, raw []byte) packedImage {
	z, err := zstd.NewWriter(nil)
	must(t, err)
	packed := z.EncodeAll(raw, nil)
	p := packedImage{path: filepath.Join(t.TempDir(), "disk.zst"), sum: sha256.Sum256(packed), size: int64(len(raw))}
	write(t, p.path, string(packed))
	return p
}

func TestImageIsWrittenTableLast(t *testing.T) {
	const size = 16 * osimage.MiB
	raw := bytes.Repeat([]byte("new!"), 6*osimage.MiB/4)
	image := pack(t, raw)
	must(t, image.verify())
	for _, cut := range []int{2*edge/osimage.SectorSize + 100, -1} {
		d := blankDisk(t, size)
		write(t, d.Name(), string(bytes.Repeat([]byte("old!"), size/4)))
		d.budget, d.reordered = cut, true
		err := image.writeTo(d, size)
		got := make([]byte, size)
		_, _ = d.ReadAt(got, 0)
		if bytes.Contains(got[size-edge:], []byte("old!")) {
			t.Error("the old table's copy is still there")
		}
		if cut < 0 && (err != nil || !bytes.HasPrefix(got, raw)) {
			t.Errorf("the disk does not hold the image: %v", err)
		}
		if cut >= 0 && (err == nil || !bytes.HasPrefix(got, unfinished()) || checkBlank(d, size) != nil) {
			t.Errorf("a half-written disk has a table, or is taken for somebody's data: %v", err)
		}
	}
	write(t, image.path, "cut short")
	wantError(t, image.verify(), "medium is damaged")
}

func TestCheckBlank(t *testing.T) {
	const size = 10 * gibs
	must(t, checkBlank(blankDisk(t, size), size))
	for name, offset := range map[string]int64{"MBR": 510, "btrfs": 65600, "old RAID": size - 65536, "middle": size / 2} {
		d := blankDisk(t, size)
		_, _ = d.File.WriteAt([]byte{1}, offset)
		if err := checkBlank(d, size); !errors.Is(err, errHoldsData) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	wantError(t, checkBlank(blankDisk(t, size/2), size), "cannot be read")
}

func TestPick(t *testing.T) {
	disks := []disk{{name: "sda", serial: "S1"}, {name: "sdb", serial: "twin"}, {name: "sdc", serial: "twin"}, {name: "sdd"}}
	for _, name := range []string{"sda", "/dev/sda", "S1"} {
		if d, err := pick(disks, name); err != nil || d.name != "sda" {
			t.Errorf("%s: got %v, %v", name, d, err)
		}
	}
	for name, want := range map[string]string{"twin": "could mean any of", "sda1": "the choices are: /dev/sda", "": "is not a disk"} {
		_, err := pick(disks, name)
		wantError(t, err, want)
	}
}
