package disks

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

const recordPath = "/var/lib/kiln/disks.json"

// record is the disks that the machine has used, so that it tells one that is lost from one that is new.
type record struct {
	Version int              `json:"version"`
	Disks   map[string]known `json:"disks"`

	path string
}

type known struct {
	Entry manifests.DataDisk `json:"entry"`
	Set   id                 `json:"set"`
	// Formatting lasts until the disk is known to be whole.
	Formatting bool `json:"formatting,omitempty"`
	// Copied is the folder whose files the format took, until they are deleted there. No program runs meanwhile.
	Copied string `json:"copied,omitempty"`
	// Current are the disks that have all the data of a mirror which lacks some.
	Current []id `json:"current,omitempty"`
}

func (k known) holdsData() bool { return k.Set != id{} && !k.Formatting }

func readRecord(path string) (*record, error) {
	r := &record{Version: osimage.DataDisksVersion, path: path}
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, r)
	}
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("reading %s: %w", path, err)
	case r.Version != osimage.DataDisksVersion:
		return nil, fmt.Errorf("%s has format %d and this image reads format %d; boot the image that wrote it", path, r.Version, osimage.DataDisksVersion)
	case r.Disks == nil:
		r.Disks = map[string]known{}
	}
	return r, nil
}

// Recorded reports whether the machine has data disks. etcd's stays when it leaves the manifest.
func (m Machine) Recorded() bool {
	r, err := readRecord(m.Root + recordPath)
	return err != nil || len(r.Disks) > 0
}

func (r *record) note(e *entry) error {
	e.known.Entry = e.DataDisk
	r.Disks[e.name] = e.known
	return r.save()
}

func (r *record) save() error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err == nil {
		_, err = host.WriteFile(r.path, text, 0o600)
	}
	return err
}

// entries are the manifest's, but for the changes that would cost data.
func (r *record) entries(wanted map[string]manifests.DataDisk) (all []*entry) {
	wanted = maps.Collect(maps.All(wanted))
	remarks := map[string]error{}
	for name, k := range r.Disks {
		switch d, listed := wanted[name]; {
		case !k.holdsData():
		case listed && fixed(d) != fixed(k.Entry):
			wanted[name], remarks[name] = k.Entry, faultf("undo the change, or replace the machine", "stays %s, since Kiln never formats a disk again", fixed(k.Entry))
		case !listed && k.Entry.Mount == manifests.EtcdFolder:
			wanted[name], remarks[name] = k.Entry, faultf("put it back, or replace the machine", "is not in the manifest, and stays, since etcd's data is on it")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		replacesKept := slices.ContainsFunc(slices.Collect(maps.Keys(remarks)), func(kept string) bool {
			return remarks[name] == nil && manifests.Overlap(wanted[kept].Mount, wanted[name].Mount)
		})
		if !replacesKept {
			all = append(all, &entry{name: name, DataDisk: wanted[name], known: r.Disks[name], remark: remarks[name]})
		}
	}
	return all
}
