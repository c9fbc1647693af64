package inspect_test

import (
	"context"
	"errors"
	"os"
	"reflect"
	"sync/atomic"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/format/disk"
	"github.com/kiln/kiln/builder/inspect"
	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/internal/pack"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/manifests"
)

// pushed is a disk cut into chunks, which counts what is fetched.
type pushed struct {
	config  artifact.Config
	set     oci.Set
	fetched atomic.Int64
	down    error
}

func push(t *testing.T, parts disk.Parts) *pushed {
	spool, err := os.Create(t.TempDir() + "/spool")
	fixture.Must(t, err)
	t.Cleanup(func() { fixture.Must(t, spool.Close()) })
	p := &pushed{}
	c := pack.NewCutter(&p.set, spool, 0)
	fixture.Must(t, c.AddDisk(t.Context(), fixture.Disk(t, parts)))
	p.config = c.Config
	return p
}

func (p *pushed) fetch(ctx context.Context, c artifact.Chunk) ([]byte, error) {
	if p.fetched.Add(c.Size); p.down != nil {
		return nil, p.down
	}
	return oci.Read(ctx, &p.set, v1.Descriptor{Digest: c.Digest, Size: c.Size}, c.Size)
}

func (p *pushed) open(t *testing.T) *inspect.Image {
	im, err := inspect.OpenArtifact(t.Context(), p.config, p.fetch)
	fixture.Must(t, err)
	return im
}

func TestAnArtifactIsReadAsItsFileIsFromFewChunks(t *testing.T) {
	const large = 32 << 20
	noise := fixture.Noise(large)
	before := parts(t, "1", "1", file("/a", "short"), file("/large", string(noise)), file("/z", "x"))
	// This moves all that follows, and changes one byte in the middle of it.
	noise[large/2]++
	after := parts(t, "2", "1", file("/a", string(noise[1:200_001])), file("/large", string(noise)), file("/z", "y"))
	a, b := push(t, before), push(t, after)
	fileA, fileB := open(t, write(t, "raw", before)), open(t, write(t, "raw", after))

	report := a.open(t).Report
	if report.Format = "raw"; !reflect.DeepEqual(report, fileA.Report) || a.fetched.Load() > large/4 {
		t.Errorf("from %d bytes: %+v", a.fetched.Load(), report)
	}
	want, err := inspect.Diff(t.Context(), fileA, fileB)
	if err != nil || len(want.Files) != 4 {
		t.Fatalf("%+v, %v", want, err)
	}
	for i, pair := range [][2]*inspect.Image{{a.open(t), b.open(t)}, {fileA, b.open(t)}, {a.open(t), fileB}} {
		a.fetched.Store(0)
		b.fetched.Store(0)
		got, err := inspect.Diff(t.Context(), pair[0], pair[1])
		if most := max(a.fetched.Load(), b.fetched.Load()); err != nil || !reflect.DeepEqual(got, want) || most > large/4 {
			t.Errorf("pair %d, from %d bytes: %+v, %v", i, most, got, err)
		}
	}

	opened := a.open(t)
	a.down = errors.New("the registry is down")
	_, errDiff := inspect.Diff(t.Context(), opened, fileB)
	_, errOpen := inspect.OpenArtifact(t.Context(), a.config, a.fetch)
	for _, err := range []error{errDiff, errOpen} {
		if !errors.Is(err, a.down) || errors.Is(err, manifests.ErrInput) {
			t.Errorf("a registry's fault is reported as %v", err)
		}
	}
	b.config.RootHash = a.config.RootHash
	if _, err := inspect.OpenArtifact(t.Context(), b.config, b.fetch); !errors.Is(err, manifests.ErrInput) {
		t.Errorf("a description with another root hash: %v", err)
	}
}
