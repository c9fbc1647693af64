package qcow2

import (
	"bytes"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/osimage"
)

func TestAMixOfPackedAndStoredClusters(t *testing.T) {
	random, disk := rand.New(rand.NewPCG(1, 1)), sparse.Image{Size: 200 * cluster}
	for at := int64(0); at < disk.Size; at += cluster {
		disk.PutBytes(at, fixture.Noise(min(random.IntN(cluster*3/2), cluster)))
	}
	name := fixture.Create(t, func(f *os.File) error { return Write(t.Context(), f, disk, 5<<40) })
	fixture.Run(t, "qemu-img", "check", name)
	fixture.Run(t, "qemu-img", "compare", "-F", "raw", name, fixture.Create(t, func(f *os.File) error { return disk.WriteFile(t.Context(), f) }))
}

// Beyond 2 GiB the counts need a second block, which may be what tips them over.
func TestCountsCoverThemselves(t *testing.T) {
	for used := blockCounts - 3; used <= blockCounts; used++ {
		name := fixture.Create(t, func(out *os.File) error {
			f := file{w: out, counts: make([]uint16, used)}
			f.counts[0], f.counts[1] = 1, 1
			h := header{Magic: [4]byte([]byte(Magic)), Version: 3, ClusterBits: clusterBits, Size: osimage.MiB, L1Size: 1, L1: cluster, RefcountOrder: 4, Length: 104}
			h.Refcounts, h.RefcountClusters = f.addRefcounts()
			f.writeAt(record.Encode(be, h), 0)
			return f.err
		})
		fixture.Run(t, "qemu-img", "check", name)
	}
}

func TestOpenRefusesABackingFile(t *testing.T) {
	name := t.TempDir() + "/overlay"
	fixture.Run(t, "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", fixture.File(t, make([]byte, 512)), name)
	if _, err := Open(bytes.NewReader(fixture.Read(t, name))); err == nil {
		t.Error("it was opened")
	}
}
