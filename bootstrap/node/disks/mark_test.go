package disks

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kiln/kiln/bootstrap/node/internal/block"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

var errPower = errors.New("the power is gone")

// failing loses power after a number of sectors.
type failing struct {
	*os.File
	left int
}

func (f *failing) Sync() error { return nil }

func (f *failing) WriteAt(p []byte, at int64) (int, error) {
	n := min(len(p), f.left*osimage.SectorSize)
	f.left -= n / osimage.SectorSize
	if must.Get(f.File.WriteAt(p[:n], at)); n < len(p) {
		return n, errPower
	}
	return n, nil
}

func sparse(t *testing.T, size int64) *os.File {
	f := must.Get(os.Create(filepath.Join(t.TempDir(), "disk")))
	t.Cleanup(func() { f.Close() })
	must.Do(f.Truncate(size))
	return f
}

func TestAPowerCutLeavesADiskBlankClaimedOrWhole(t *testing.T) {
	member := newMember(newSet("demo", manifests.DataDisk{}))
	for _, sector := range []int64{512, 4096} {
		var seen []string
		// The sectors before 2040 are all alike.
		for cut, err := 1000, errPower; err != nil; cut = max(cut+1, 2040) {
			f, d := &failing{sparse(t, minSize), cut}, Disk{Size: minSize, Sector: sector}
			must.Get(f.File.WriteAt(bytes.Repeat([]byte{0xff}, osimage.MiB), 0))
			if err = d.claim(f, "data", member); err == nil {
				err = d.finish(f)
			}
			found := Disk{Size: minSize, Sector: sector}
			must.Do(found.readMark(f))
			seen = append(seen, fmt.Sprintf("claimed=%t,whole=%t", found.mark.claimed, found.mark.whole))
			if found.mark == (mark{}) {
				must.Do(block.CheckBlank(f, block.Samples(minSize)...))
			} else if found.mark.name != "data" || found.mark.id != member {
				t.Fatalf("after %d sectors: %+v", cut, found.mark)
			}
			must.Do(f.Truncate(0))
		}
		want := "[claimed=false,whole=false claimed=true,whole=false claimed=true,whole=true claimed=false,whole=true]"
		if got := fmt.Sprint(slices.Compact(seen)); got != want {
			t.Errorf("with sectors of %d bytes, the disk went through %s", sector, got)
		}
	}
}

func TestAClaimEndsWhenSomebodyElseUsesTheDisk(t *testing.T) {
	for name, at := range map[string]int64{"an MBR": 510, "an array's superblock": 4096, "a ZFS label": 16 << 10} {
		f, d := sparse(t, minSize), Disk{Size: minSize, Sector: 512}
		must.Do(d.claim(f, "data", id{1}))
		must.Get(f.WriteAt([]byte{0x55}, at))
		d.mark = mark{}
		if must.Do(d.readMark(f)); d.mark.claimed {
			t.Errorf("a disk with %s is still Kiln's to format", name)
		}
	}
}

// Disks carry a digest of these words.
func TestWhatIsFixedKeepsItsWords(t *testing.T) {
	for want, d := range map[string]manifests.DataDisk{
		"ext4":                   {Mount: "/var/a"},
		"ext4 for /var/lib/etcd": {Mount: "/var/lib/etcd"},
		"xfs on a mirror of 2":   {Filesystem: "xfs", RAID: manifests.RAID{Level: "mirror"}},
	} {
		if got := fixed(d); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzParseClaim(f *testing.F) {
	f.Add(mark{name: "data", id: id{1}}.claimSector())
	f.Add([]byte(claimPrefix))
	f.Fuzz(func(t *testing.T, sector []byte) {
		if m := parseClaim(sector); m.claimed && !bytes.Equal(m.claimSector(), sector) {
			t.Errorf("%q is taken for the claim %+v", sector, m)
		}
	})
}
