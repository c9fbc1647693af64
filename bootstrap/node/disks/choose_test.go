package disks

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

type (
	spec  = manifests.DataDisk
	match = manifests.DiskMatch
)

func TestListAndMatch(t *testing.T) {
	disks := must.Get(parseList([]byte(`{"blockdevices": [
		{"name":"sda", "type":"disk", "size":4000, "log-sec":512, "ro":false, "rota":true, "tran":"sata", "model":"WD/Red  ", "serial":"S1"},
		{"name":"sdb", "type":"disk", "size":4000, "log-sec":512, "ro":false, "rota":true, "tran":"iscsi", "model":null, "serial":"pvc"},
		{"name":"nvme0n1", "type":"disk", "size":1000, "log-sec":4096, "ro":false, "rota":false, "tran":"nvme", "model":"Fast", "serial":null},
		{"name":"vda", "type":"disk", "size":4000, "log-sec":512, "ro":true}, {"name":"sr0", "type":"rom", "size":4000, "log-sec":2048},
		{"name":"rbd0", "type":"disk", "size":4000, "log-sec":512}, {"name":"sdc", "type":"disk", "size":0, "log-sec":512}]}`)))
	disks[0].links = []string{"/dev/disk/by-path/pci-0"}
	disks = append(disks, Disk{Name: "vdz", Size: 4000, Serial: "S2", system: true})
	for m, want := range map[match]string{
		{MinSize: 1}: "sda nvme0n1", {MinSize: 1001}: "sda", {MaxSize: 1000}: "nvme0n1", {Kind: "ssd"}: "nvme0n1", {Kind: "hdd"}: "sda",
		{Model: "W*d"}: "sda", {Serial: "*"}: "sda sdb", {Serial: "S2"}: "", {Path: "/dev/disk/by-path/*"}: "sda", {Path: "/dev/sdb"}: "sdb", {Serial: "S1", Kind: "nvme"}: "",
	} {
		if got := names(where(disks, func(d Disk) bool { return d.matches(m) })); got != want {
			t.Errorf("%+v matches %q, want %q", m, got, want)
		}
	}
}

func names(disks []Disk) string {
	var all []string
	for _, d := range disks {
		all = append(all, d.Name)
	}
	return strings.Join(all, " ")
}

func TestChoose(t *testing.T) {
	atLeast := func(gib manifests.Size) spec { return spec{Match: match{MinSize: gib * osimage.GiB}} }
	with := func(s spec, change func(*spec)) spec { change(&s); return s }
	mirror, stripe := with(atLeast(1), func(s *spec) { s.RAID.Level = "mirror" }), with(atLeast(1), func(s *spec) { s.RAID.Level = "stripe" })
	blank := func(name string, gib int64) Disk { return Disk{Name: name, Size: gib * osimage.GiB} }
	made := func(name string, set id) Disk {
		return Disk{Name: name, Size: osimage.GiB, mark: mark{name: "a", id: newMember(set), whole: true}}
	}
	plain, mirrored, striped := newSet("demo", spec{}), newSet("demo", mirror), newSet("demo", stripe)
	original, unfinished := made("x", plain), made("y", striped)
	clone := Disk{Name: "y", mark: original.mark}
	unfinished.mark.whole, unfinished.mark.claimed = false, true

	for name, c := range map[string]struct {
		a, b  spec
		known known
		disks []Disk
		want  string
	}{
		"one match":              {a: atLeast(2), disks: []Disk{blank("x", 1), blank("y", 2)}, want: "a has [] takes [y] <nil>"},
		"none":                   {a: atLeast(3), disks: []Disk{blank("x", 1)}, want: "takes [] matches 0 free disks and needs 1; the machine has /dev/x (1.0 GiB ssd)"},
		"too many":               {a: atLeast(1), disks: []Disk{blank("x", 1), blank("y", 2)}, want: "takes [] matches 2 free disks and needs 1"},
		"what another leaves":    {a: atLeast(1), b: atLeast(2), disks: []Disk{blank("x", 1), blank("y", 2)}, want: "takes [x] <nil>; b has [] takes [y] <nil>"},
		"one for two":            {a: atLeast(1), b: atLeast(1), disks: []Disk{blank("x", 1)}, want: `need; b has [] takes [] matches /dev/x (1.0 GiB ssd), which all of ["a" "b"] need`},
		"a raw disk is taken":    {a: atLeast(1), b: with(atLeast(1), func(s *spec) { s.Filesystem = "none" }), disks: []Disk{blank("x", 1)}, want: "a has [] takes [] matches"},
		"known, and no match":    {a: atLeast(2), known: known{Set: plain}, disks: []Disk{original, blank("y", 2)}, want: "a has [x] takes [] <nil>"},
		"lost":                   {a: atLeast(1), known: known{Set: plain}, disks: []Disk{blank("x", 1)}, want: "takes [] is missing"},
		"lost and ephemeral":     {a: with(atLeast(1), func(s *spec) { s.Ephemeral = true }), known: known{Set: plain}, disks: []Disk{blank("x", 1)}, want: "takes [x] <nil>"},
		"never finished":         {a: atLeast(1), known: known{Set: plain, Formatting: true}, disks: []Disk{blank("x", 1)}, want: "takes [x] <nil>"},
		"reinstalled":            {a: atLeast(1), disks: []Disk{original, blank("y", 1)}, want: "a has [x] takes [] <nil>"},
		"another cluster's":      {a: atLeast(1), disks: []Disk{made("x", newSet("other", spec{}))}, want: "a has [] takes [x]"},
		"two of the name":        {a: atLeast(1), disks: []Disk{original, made("y", newSet("demo", spec{}))}, want: "has [] takes [] could be any of"},
		"a clone":                {a: atLeast(1), known: known{Set: plain}, disks: []Disk{original, clone}, want: "has [] takes [] is there twice"},
		"other settings":         {a: mirror, disks: []Disk{original, blank("y", 1)}, want: "has [] takes [] was not made as ext4 on a mirror of 2"},
		"half a mirror":          {a: mirror, known: known{Set: mirrored}, disks: []Disk{made("x", mirrored), blank("y", 1)}, want: "a has [x] takes [y] <nil>"},
		"half a stripe":          {a: stripe, known: known{Set: striped}, disks: []Disk{made("x", striped), blank("y", 1)}, want: "has [] takes [] has only 1 of its 2"},
		"cut between the tables": {a: stripe, disks: []Disk{made("x", striped), unfinished}, want: "a has [x y] takes [] <nil>"},
	} {
		for _, reverse := range []bool{false, true} {
			entries := []*entry{{name: "a", DataDisk: c.a, known: c.known}}
			if c.b != (spec{}) {
				entries = append(entries, &entry{name: "b", DataDisk: c.b})
			}
			order := slices.Clone(entries)
			if reverse {
				slices.Reverse(order)
			}
			choose("demo", order, c.disks)
			var got string
			for _, e := range entries {
				got += fmt.Sprintf("%s has [%s] takes [%s] %v; ", e.name, names(e.own), names(e.spare), e.err)
			}
			if !strings.Contains(got, c.want) {
				t.Errorf("%s: got %q, want %q", name, got, c.want)
			}
		}
	}
}

func TestChangesThatWouldCostDataAreNotMade(t *testing.T) {
	etcd, data := spec{Mount: "/var/lib/etcd"}, spec{Mount: "/var/data"}
	r := record{Disks: map[string]known{"etcd": {Entry: etcd, Set: id{1}}, "data": {Entry: data, Set: id{2}}}}
	for want, manifest := range map[string]map[string]spec{
		"etcd ext4 /var/lib/etcd true;":                              {"renamed": etcd},
		"data ext4 /var/data true; etcd ext4 /var/lib/etcd true;":    {"data": etcd, "etcd": data},
		"data ext4 /var/data true; etcd ext4 /var/lib/etcd false;":   {"data": {Mount: "/var/data", Filesystem: "xfs"}, "etcd": etcd},
		"data ext4 /var/other false; etcd ext4 /var/lib/etcd false;": {"data": {Mount: "/var/other"}, "etcd": etcd},
	} {
		var got []string
		for _, e := range r.entries(manifest) {
			got = append(got, fmt.Sprintf("%s %s %s %t;", e.name, e.Format(), e.Mount, e.remark != nil))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
