package gce_test

import (
	"os"
	"testing"

	"github.com/kiln/kiln/builder/format/gce"
	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/osimage"
)

func TestManyPiecesAndOffsetsBeyondOctal(t *testing.T) {
	disk := sparse.Image{Size: 9*osimage.GiB + 1}
	for _, at := range []int64{0, 2 * osimage.MiB, 4 * osimage.MiB, 6 * osimage.MiB, 9 * osimage.GiB} {
		disk.PutBytes(at, []byte{1})
	}
	dir := t.TempDir()
	fixture.Run(t, "tar", "-C", dir, "-xzf", fixture.Create(t, func(f *os.File) error { return gce.Write(t.Context(), f, disk, fixture.Time) }))
	if info, err := os.Stat(dir + "/disk.raw"); err != nil || info.Size() != 10*osimage.GiB {
		t.Errorf("%v, %v", info, err)
	}
	raw := fixture.Create(t, func(f *os.File) error { return disk.WriteFile(t.Context(), f) })
	fixture.Run(t, "qemu-img", "compare", "-f", "raw", "-F", "raw", dir+"/disk.raw", raw)
}
