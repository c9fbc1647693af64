package squashfs

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln/layers/tree"
)

func TestOpenReturnsWhatWasWritten(t *testing.T) {
	entries := sample()
	read, err := Open(bytes.NewReader(image(t, entries, nil)))
	if err != nil {
		t.Fatal(err)
	}
	if got := len(read.Entries()); got != len(entries) {
		t.Errorf("%d entries, want %d", got, len(entries))
	}
	for _, want := range entries {
		got, _ := read.Get(want.Path)
		if want.Kind == tree.Hardlink {
			want, _ = read.Get(want.Target)
		}
		gotData, err := got.Content.ReadAll()
		wantData, _ := want.Content.ReadAll()
		if err != nil || !bytes.Equal(gotData, wantData) || got.Kind != want.Kind || got.Mode != want.Mode || got.Target != want.Target ||
			got.UID != want.UID || got.GID != want.GID || got.Major != want.Major || got.Minor != want.Minor {
			t.Errorf("%s: got %+v (%v)", want.Path, got, err)
		}
	}
}

func TestOpenSurvivesDamage(t *testing.T) {
	good := image(t, sample()[:15], nil)
	used, random, refused := int(le.Uint64(good[40:])), rand.New(rand.NewPCG(1, 2)), 0
	for range 2000 {
		bad := bytes.Clone(good)
		at := random.IntN(superblockSize)
		if random.IntN(4) > 0 {
			at = used - 1 - random.IntN(500) // The tables.
		}
		bad[at] = byte(random.Uint32())
		read, err := Open(bytes.NewReader(bad))
		if err != nil {
			refused++
			continue
		}
		for _, e := range read.Entries() {
			if e.Kind == tree.File {
				r, _ := e.Content.Open()
				if n, err := io.Copy(io.Discard, r); err == nil && n != e.Content.Size {
					t.Fatalf("byte %d: %s gave %d of %d bytes and no error", at, e.Path, n, e.Content.Size)
				}
			}
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}
