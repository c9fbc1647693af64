package early

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/need"
)

const (
	testSlot = 3 * osimage.GiB
	gibs     = osimage.GiB
)

var errPowerCut = errors.New("power cut")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

// testDisk is a file that loses power after a number of sectors. Of the writes
// since the last flush it keeps the first sectors or, if reordered, the last.
type testDisk struct {
	*os.File
	budget    int
	reordered bool
	pending   []func()
	formats   int
}

func (d *testDisk) WriteAt(p []byte, offset int64) (int, error) {
	for i := 0; i < len(p); i += osimage.SectorSize {
		sector := append([]byte(nil), p[i:min(len(p), i+osimage.SectorSize)]...)
		d.pending = append(d.pending, func() { _, _ = d.File.WriteAt(sector, offset+int64(i)) })
	}
	return len(p), nil
}

func (d *testDisk) Sync() error {
	pending := d.pending
	d.pending = nil
	for i := range pending {
		if d.budget == 0 {
			return errPowerCut
		}
		if d.budget--; d.reordered {
			i = len(pending) - 1 - i
		}
		pending[i]()
	}
	return nil
}

func blankDisk(t *testing.T, size int64) *testDisk {
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	must(t, err)
	t.Cleanup(func() { f.Close() })
	must(t, f.Truncate(size))
	return &testDisk{File: f, budget: -1}
}

// newDisk is a disk of 20 GiB to which a built image has just been written.
func newDisk(t *testing.T) *testDisk {
	d, at := blankDisk(t, 20*gibs), osimage.NewPlan(testSlot)
	root, verity := osimage.SlotTypes("amd64")
	at.RootA.Size = 300 * osimage.MiB
	d.setTable(t, at.RootA.End()+osimage.MiB, osimage.Table{Disk: osimage.GUID{9}, Code: osimage.BootCode{1, 439: 2}, Partitions: []osimage.Partition{
		{Type: osimage.TypeESP, GUID: osimage.GUID{1}, Label: osimage.LabelESP, Span: at.ESP},
		{Type: verity, GUID: osimage.GUID{2}, Label: osimage.LabelVerityA, Span: at.VerityA},
		{Type: root, GUID: osimage.GUID{3}, Label: osimage.LabelRootA, Span: at.RootA},
	}})
	return d
}

func (d *testDisk) setTable(t *testing.T, size int64, table osimage.Table) {
	head, tail, err := table.Encode(size, osimage.SectorSize)
	must(t, err)
	must(t, errors.Join(update(d, head, 0), update(d, tail, size-int64(len(tail)))))
}

func (d *testDisk) find(t *testing.T) bootDisk {
	t.Helper()
	info, err := d.Stat()
	must(t, err)
	table, err := osimage.ReadTable(d, info.Size(), osimage.SectorSize)
	must(t, err)
	return bootDisk{disk{name: "vda", size: info.Size(), sector: osimage.SectorSize}, table}
}

func (d *testDisk) boot(t *testing.T) error {
	t.Helper()
	found := d.find(t)
	table, err := found.plan(testSlot)
	if err != nil {
		return err
	}
	return found.commit(d, table, func() error {
		d.formats++
		_, _ = d.WriteAt([]byte("ext4"), osimage.NewPlan(testSlot).StateStart)
		return d.Sync()
	})
}

type listed struct {
	Name        string
	Start, Size int64
}

// sfdisk returns the partitions in MiB, and fails on any complaint about the table.
func (d *testDisk) sfdisk(t *testing.T) []listed {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.Command(need.Tool(t, "sfdisk"), "--json", d.Name())
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil || complaints.Len() > 0 {
		t.Fatalf("sfdisk: %v: %s", err, &complaints)
	}
	var got struct{ PartitionTable struct{ Partitions []listed } }
	must(t, json.Unmarshal(out, &got))
	parts := got.PartitionTable.Partitions
	for i, p := range parts {
		parts[i] = listed{p.Name, p.Start / 2048, p.Size / 2048}
	}
	return parts
}

func (d *testDisk) wantLayout(t *testing.T, diskGiB int64) {
	t.Helper()
	want := []listed{
		{"kiln-esp", 1, 512}, {"kiln-verity-a", 513, 32}, {"kiln-root-a", 545, 3072},
		{"kiln-verity-b", 3617, 32}, {"kiln-root-b", 3649, 3072}, {"kiln-state", 6721, diskGiB*1024 - 6722},
	}
	if got := d.sfdisk(t); !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %v\nwant %v", got, want)
	}
}

func TestFirstBootThenGrowth(t *testing.T) {
	d := newDisk(t)
	must(t, d.boot(t))
	d.wantLayout(t, 20)
	first := d.find(t).table

	d.budget = 0
	if err := d.boot(t); err != nil {
		t.Fatalf("a second boot wrote to the disk: %v", err)
	}

	d.budget = -1
	must(t, d.Truncate(3000*gibs))
	must(t, d.boot(t))
	d.wantLayout(t, 3000)
	for i, p := range d.find(t).table.Partitions {
		if p.GUID != first.Partitions[i].GUID {
			t.Errorf("%s changed its GUID", p.Label)
		}
	}
	if d.formats != 1 {
		t.Errorf("the state was formatted %d times", d.formats)
	}
}

// Power fails after each sector in turn, and again while the next boot mends the damage.
func TestPowerCuts(t *testing.T) {
	for _, grow := range []bool{false, true} {
		for _, reordered := range []bool{false, true} {
			for cut, done := 0, false; !done; cut++ {
				d := newDisk(t)
				if grow {
					must(t, d.boot(t))
					must(t, d.Truncate(30*gibs))
				}
				d.reordered = reordered
				for attempt, budget := range []int{cut, 2, 33, -1} {
					named, formats := stateIndex(d.find(t).table) >= 0, d.formats
					if d.budget = budget; d.boot(t) == nil && attempt == 0 {
						done = true
					}
					if named && d.formats != formats {
						t.Fatalf("cut %d: a state that the table named was formatted again", cut)
					}
					mark := make([]byte, 4)
					_, _ = d.ReadAt(mark, osimage.NewPlan(testSlot).StateStart)
					if stateIndex(d.find(t).table) >= 0 && string(mark) != "ext4" {
						t.Fatalf("cut %d: the table names a state that is not formatted", cut)
					}
				}
				d.wantLayout(t, d.find(t).size/gibs)
			}
		}
	}
}

func TestDisksThatAreLeftAlone(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*testing.T, *testDisk)
		want   string
	}{
		"too small": {func(t *testing.T, d *testDisk) { must(t, d.Truncate(8*gibs)) }, "(8.0 GiB) is too small: this image needs at least 9 GiB"},
		"shrunk": {func(t *testing.T, d *testDisk) {
			must(t, errors.Join(d.boot(t), d.Truncate(15*gibs)))
		}, "has shrunk"},
		"state renamed": {func(t *testing.T, d *testDisk) {
			must(t, d.boot(t))
			table := d.find(t).table
			table.Partitions[5].Label = "data"
			d.setTable(t, 20*gibs, table)
		}, "no partition labelled kiln-state"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDisk(t)
			c.change(t, d)
			d.budget, d.formats = 0, 0
			wantError(t, d.boot(t), c.want)
			if d.formats != 0 {
				t.Error("it was formatted")
			}
		})
	}
}

func TestStateDoesNotGrowIntoAUsersPartition(t *testing.T) {
	d := newDisk(t)
	must(t, errors.Join(d.boot(t), d.Truncate(30*gibs)))
	table := d.find(t).table
	table.Partitions = append(table.Partitions, osimage.Partition{Type: osimage.TypeState, GUID: osimage.GUID{7}, Label: "osd", Span: osimage.Span{Start: 20 * gibs, Size: gibs}})
	d.setTable(t, 30*gibs, table)
	must(t, d.boot(t))
	if got := d.find(t).table; !reflect.DeepEqual(got, table) {
		t.Fatalf("got  %v\nwant %v", got, table)
	}
}

func TestBootsKeepTheCodeForBIOS(t *testing.T) {
	d := newDisk(t)
	for _, size := range []int64{20 * gibs, 30 * gibs} {
		must(t, errors.Join(d.Truncate(size), d.boot(t)))
		if code := d.find(t).table.Code; code != (osimage.BootCode{1, 439: 2}) {
			t.Fatalf("the first sector starts with %x", code)
		}
	}
}
