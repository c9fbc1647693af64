package esp_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/esp"
	"github.com/kiln/kiln/builder/osimage/fat"
)

type unsynced struct{ *os.File }

func (unsynced) Sync() error { return nil }

// mtools plays the firmware, which puts names wherever they fit.
func TestChangesAgreeWithMtoolsAndFsck(t *testing.T) {
	files := map[string][]byte{"first of all the files.efi": fixture.Noise(9000)}
	volume := fat.Volume{Size: 260 * osimage.MiB, Label: "ESP", Files: map[string][]byte{
		"/EFI/Linux/first of all the files.efi": files["first of all the files.efi"], "/EFI/BOOT/other": []byte("other"),
	}}
	path := fixture.Create(t, func(f *os.File) error {
		fixture.Must(t, volume.Lay(func(at int64, data []byte) {
			_, err := f.WriteAt(data, at)
			fixture.Must(t, err)
		}))
		return f.Truncate(volume.Size)
	})
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	fixture.Must(t, err)
	defer f.Close()

	const dir = "::EFI/Linux/"
	random := rand.New(rand.NewPCG(3, 4))
	for step := range 80 {
		folder, err := esp.Open(unsynced{f}, osimage.EntriesDir)
		fixture.Must(t, err)
		names := slices.Sorted(maps.Keys(files))
		if got := slices.Sorted(slices.Values(folder.Names())); !slices.Equal(got, names) {
			t.Fatalf("step %d: got %q, want %q", step, got, names)
		}
		from, to := names[random.IntN(len(names))], fmt.Sprintf("kiln_%d_%0*d+1-0.efi", step, 1+random.IntN(20), 0)
		if got, err := folder.Read(from); err != nil || !bytes.Equal(got, files[from]) {
			t.Fatalf("step %d: %s has changed: %v", step, from, err)
		}
		switch choice := random.IntN(4); {
		case choice == 0 && len(files) > 5:
			fixture.Must(t, folder.Remove(from))
			delete(files, from)
		case choice < 2 && len(files) < 8:
			files[to] = fixture.Noise(random.IntN(40_000) + step)[step:]
			fixture.Must(t, folder.Add(to, files[to]))
		default:
			if choice == 2 {
				fixture.Run(t, "mren", "-i", path, dir+from, dir+to)
			} else {
				fixture.Must(t, folder.Rename(from, to))
			}
			files[to] = files[from]
			delete(files, from)
		}
	}
	fixture.Run(t, "fsck.vfat", "-n", path)
	files["../BOOT/other"] = []byte("other")
	for name, want := range files {
		if got := fixture.Run(t, "mtype", "-i", path, dir+name); got != string(want) {
			t.Errorf("mtools reads %d bytes of %s, want %d", len(got), name, len(want))
		}
	}
}
