package slot

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/compat"
)

const fixtures, fixtureName = "../../../test/compat/testdata", "slots.json.gz"

var toRecord = flag.String("record", "", "write "+fixtureName+" into this `folder` of "+fixtures)

// moment is a disk at one point of an upgrade, and what the release that wrote it read there.
type moment struct {
	Name    string           `json:"name"`
	Cmdline string           `json:"cmdline"`
	Size    int64            `json:"size"`
	Sectors map[int64][]byte `json:"sectors"`
	Read    json.RawMessage  `json:"read"`
}

func (m moment) machine(t *testing.T) *Machine {
	boot, err := osimage.ParseCmdline(m.Cmdline)
	must(t, err)
	return (&drive{size: m.Size, stored: m.Sectors, cached: map[int64][]byte{}}).machine(&testImage{Boot: boot})
}

func readAll(t *testing.T, m *Machine) (text json.RawMessage) {
	status, err := m.Status()
	must(t, err)
	patience, _, err := m.Trial()
	must(t, err)
	must(t, m.with(false, func(v view) error {
		text, err = json.Marshal(map[string]any{"status": status, "patience": patience, "running": v.running().record(), "idle": v.idle().record()})
		return err
	}))
	return text
}

// The image on each side of a reboot may be of another release.
func TestEarlierDisksOpenWhole(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(fixtures, "*", fixtureName))
	if len(paths) == 0 {
		t.Fatal("there are no fixtures")
	}
	for _, path := range paths {
		packed, err := os.ReadFile(path)
		must(t, err)
		text, err := gzip.NewReader(bytes.NewReader(packed))
		must(t, err)
		var moments []moment
		must(t, json.NewDecoder(text).Decode(&moments))
		for _, at := range moments {
			m := at.machine(t)
			compat.Holds(t, path+": "+at.Name, at.Read, readAll(t, m))
			if err := m.Keep(); (err != nil) != (at.Name == "given up") {
				t.Errorf("%s: %s: keeping the running image gives %v", path, at.Name, err)
			}
		}
	}
}

// standInImage has no real kernel image, which would make the fixture large.
func standInImage(t testing.TB, name string) *testImage {
	root := bytes.Repeat([]byte(name), osimage.BlockSize)
	hash, tree, err := osimage.HashRoot(t.Context(), section(root))
	must(t, err)
	im := &testImage{
		Boot:   osimage.Boot{RootHash: hash, RootSize: int64(len(root)), Slot: slotSize},
		files:  map[string][]byte{artifact.Root: root, artifact.Verity: tree, artifact.Kernel: []byte("the kernel of " + name)},
		config: artifact.Config{Name: name, Arch: "amd64", RootHash: hash.String(), Slot: slotSize, Files: map[string]artifact.File{}},
	}
	for name, data := range im.files {
		im.config.Files[name], err = artifact.Split(t.Context(), &im.set, section(data))
		must(t, err)
	}
	return im
}

func TestRecord(t *testing.T) {
	if *toRecord == "" {
		t.Skip("only with -record")
	}
	old, next := standInImage(t, "old"), standInImage(t, "new")
	d := newDrive(t, old)
	var moments []moment
	note := func(name string, d *drive, running *testImage, err error) {
		must(t, err)
		must(t, d.Sync())
		sectors := maps.Clone(d.stored)
		maps.DeleteFunc(sectors, func(_ int64, s []byte) bool { return bytes.Equal(s, blank[:]) })
		moments = append(moments, moment{name, running.Cmdline("amd64"), d.size, sectors, readAll(t, d.machine(running))})
	}
	m := d.machine(old)
	found, err := m.find(t.Context(), next.named(t, nil), []source{{next, "the test"}})
	must(t, err)
	note("staged", d, old, m.with(true, func(v view) error { return m.write(t.Context(), v, &writer{image: found}, next.files[artifact.Kernel]) }))
	note("armed", d, old, m.Arm(next.RootHash.String(), 90*time.Second))
	_, err = d.boot(t, old, next)
	must(t, err)
	note("on trial", d, next, d.machine(next).Note("starting: no kubelet"))
	kept := d.afterCut(rand.New(rand.NewPCG(1, 1)))
	note("kept", kept, next, kept.machine(next).Keep())
	note("given up", d, next, d.machine(next).GiveUp(90*time.Second))
	note("gone back", d, old, nil)

	file, err := os.OpenFile(filepath.Join(fixtures, *toRecord, fixtureName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	packed := gzip.NewWriter(file)
	must(t, json.NewEncoder(packed).Encode(moments))
	must(t, packed.Close())
	must(t, file.Close())
}
