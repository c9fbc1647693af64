package artifact

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func split(t *testing.T, set *oci.Set, data []byte) File {
	f, err := Split(t.Context(), set, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))))
	must.Do(err)
	return f
}

func describe(t *testing.T, set *oci.Set, arch string, root []byte) Config {
	c := Config{
		Version: Version, Layout: osimage.Version, Name: "demo", Arch: arch, RootHash: strings.Repeat("ab", 32), Slot: osimage.GiB,
		Disk:  Disk{Size: 16 * osimage.MiB, Capacity: 20 * osimage.GiB, Extents: []Extent{{512, Kernel}, {osimage.MiB, Root}}},
		Files: map[string]File{Root: split(t, set, root)},
	}
	for _, name := range []string{Verity, Kernel, Stub, Loader, Network, Lock, SBOM, Provenance} {
		c.Files[name] = split(t, set, []byte(arch+" "+name))
	}
	return c
}

func TestInsertionChangesOneChunk(t *testing.T) {
	data := noise(12 << 20)
	before, after := split(t, &oci.Set{}, data), split(t, &oci.Set{}, slices.Insert(data, 1<<20, 1, 2, 3))
	fresh := slices.DeleteFunc(after.Chunks, func(c Chunk) bool { return slices.Contains(before.Chunks, c) })
	if len(fresh) != 1 {
		t.Errorf("%d of %d chunks are new", len(fresh), len(before.Chunks))
	}
	// Other cuts would share nothing with the images that are in registries.
	if got := [2]int64{int64(len(before.Chunks)), before.Chunks[0].Size}; got != [2]int64{13, 1658047} {
		t.Errorf("the cuts have moved: %v", got)
	}
}

func TestReadsBackEachArchitecture(t *testing.T) {
	// The zeros give one chunk in two places.
	set, root := &oci.Set{}, slices.Concat(make([]byte, 2<<20), noise(2<<20))
	var entries []v1.Descriptor
	for _, arch := range []string{"arm64", "amd64"} {
		entry, err := AddManifest(set, describe(t, set, arch, root), nil)
		must.Do(err)
		entries = append(entries, entry)
	}
	index, err := AddIndex(set, "demo", entries, nil)
	must.Do(err)
	for asked, arch := range map[string]string{"": "amd64", "arm64": "arm64"} {
		im, err := Open(t.Context(), set, index.Digest().String(), asked, nil)
		must.Do(err)
		got, want := make(memory, im.Disk.Size), make([]byte, im.Disk.Size)
		must.Do(im.FetchDisk(t.Context(), &oci.Transfer{}, got))
		copy(want[512:], arch+" kernel")
		copy(want[osimage.MiB:], root)
		if !bytes.Equal(got, want) || im.Boot().RootSize != int64(len(root)) {
			t.Errorf("the %s disk differs", arch)
		}
	}
	if _, err := Open(t.Context(), set, entries[0].Digest.String(), "amd64", nil); !errors.Is(err, manifests.ErrInput) {
		t.Errorf("arm64's manifest as amd64: %v", err)
	}
}

func TestRefusesWrongDescriptions(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		"use a newer Kiln":   func(c *Config) { c.Version++ },
		"disk layout 2":      func(c *Config) { c.Layout = 2 },
		"cannot name a file": func(c *Config) { c.Name = "../demo" },
		"no root hash":       func(c *Config) { c.RootHash = "ab" },
		"it has no verity":   func(c *Config) { delete(c.Files, Verity) },
		"whole MiB":          func(c *Config) { c.Disk.Size = 1 << 50 },
		"at 513":             func(c *Config) { c.Disk.Extents[1].Offset = 513 },
		"at -1":              func(c *Config) { c.Disk.Extents[0].Offset = -1 },
		"at 16777215":        func(c *Config) { c.Disk.Extents[1].Offset = c.Disk.Size - 1 },
		"size of its chunks": func(c *Config) { c.Files[Root].Chunks[0].Size++ },
		"over 4 MiB":         func(c *Config) { c.Files[Root].Chunks[0].Size = 1 << 40 },
	} {
		c := describe(t, &oci.Set{}, "amd64", noise(4096))
		spoil(&c)
		data, err := json.Marshal(c)
		must.Do(err)
		if _, err := parseConfig(data, false); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
