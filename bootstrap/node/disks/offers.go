package disks

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests"
)

// offers keep an entry that lacks a disk from taking a pod's new volume, which is blank too. They are by entry.
type offers map[string]offer

// offer is the disks that the machine had before pods ran, or when the entry last changed.
type offer struct {
	manifests.DataDisk
	disks []string
}

// keep forgets the entries that have gone. An agent that has just started knows of no change, so it offers nothing.
func (all offers) keep(entries []*entry) offers {
	kept := offers{}
	for _, e := range entries {
		if kept[e.name] = all[e.name]; all == nil {
			kept[e.name] = offer{DataDisk: e.DataDisk}
		}
	}
	return kept
}

// screen takes back an entry's new disks if one of them may be a pod's.
func (all offers) screen(e *entry, disks []Disk, podsRun bool) {
	// The next volume gets the name of the last.
	identity := func(d Disk) string { return fmt.Sprintf("%s %q %q %d", d.Name, d.Serial, d.WWN, d.Size) }
	o := all[e.name]
	if !podsRun || o.DataDisk != e.DataDisk {
		o = offer{DataDisk: e.DataDisk}
		for _, d := range disks {
			o.disks = append(o.disks, identity(d))
		}
		all[e.name] = o
	}
	// No storage driver attaches by SATA.
	late := where(e.spare, func(d Disk) bool {
		return !slices.Contains(o.disks, identity(d)) && !d.isNamedBy(e.Match) && d.Transport != "sata"
	})
	if len(late) > 0 && e.Format() != manifests.Raw {
		e.spare, e.err = nil, faultf("if it is the right disk, give its serial and run kiln apply, or "+reboot,
			"matches %s, which may be a pod's volume, and is taken only by its serial or at a boot", describe(late))
	}
}

// isNamedBy reports whether the match can mean no other disk.
func (d Disk) isNamedBy(m manifests.DiskMatch) bool {
	return m.Serial != "" && m.Serial == strings.TrimSpace(d.Serial) || strings.HasPrefix(m.Path, "/dev/disk/by-id/") && slices.Contains(d.links, m.Path)
}
