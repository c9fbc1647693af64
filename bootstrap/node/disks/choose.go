package disks

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// fault is an error that has a remedy.
type fault struct {
	message, remedy string
	// notice means that all is well until the remedy is applied.
	notice bool
}

func (f fault) Error() string { return f.message }

func faultf(remedy, format string, args ...any) fault {
	return fault{message: fmt.Sprintf(format, args...), remedy: remedy}
}

const (
	mendMatch = "correct its match and run kiln apply"
	reboot    = "run kiln node reboot " + protocol.ThisNode
)

// entry is one data disk that the machine should have.
type entry struct {
	name string
	manifests.DataDisk
	// known is its record, if it has one.
	known known
	// remark says in what it departs from the manifest.
	remark error

	// own are the disks that have its data, and spare are those to take besides, if they are blank.
	own, spare []Disk
	// err says why it has too few of either.
	err error
}

// choose gives each entry its disks, and writes nothing. The order of the entries and of the disks makes no difference.
func choose(cluster string, entries []*entry, disks []Disk) {
	taken := map[string]bool{}
	var open []*entry
	for _, e := range entries {
		if e.err = e.findOwn(cluster, disks); e.err == nil && len(e.own) < e.Count() {
			open = append(open, e)
		}
		for _, d := range e.own {
			taken[d.Name] = true
		}
	}
	// A disk that one entry needs may leave another with just enough.
	for before := -1; len(open) != before; {
		before = len(open)
		takers := map[string][]string{}
		var decided []*entry
		for _, e := range open {
			if e.spare = where(disks, func(d Disk) bool { return !taken[d.Name] && d.matches(e.Match) }); len(e.own)+len(e.spare) == e.Count() {
				decided = append(decided, e)
				for _, d := range e.spare {
					takers[d.Name] = append(takers[d.Name], e.name)
				}
			}
		}
		for _, e := range decided {
			for _, d := range e.spare {
				if taken[d.Name] = true; len(takers[d.Name]) > 1 {
					e.spare, e.err = nil, faultf(mendMatch, "matches %s, which all of %q need", d, slices.Sorted(slices.Values(takers[d.Name])))
				}
			}
		}
		open = slices.DeleteFunc(open, func(e *entry) bool { return slices.Contains(decided, e) })
	}
	for _, e := range open {
		e.err = faultf(mendMatch, "matches %d free disks and needs %d; the machine has %s", len(e.spare), e.Count()-len(e.own), describe(disks))
		e.spare = nil
	}
}

// findOwn goes by the record. Without one, as after a reinstall, it takes a matching disk that has the entry's name.
func (e *entry) findOwn(cluster string, disks []Disk) error {
	if e.Format() == manifests.Raw {
		return nil
	}
	whole := where(disks, func(d Disk) bool { return d.mark.whole && d.mark.set() == e.known.Set })
	if len(whole) == 0 && e.known.holdsData() && !e.Ephemeral {
		return faultf("attach it again, or replace the machine", "is missing, and no other takes its place; the machine has %s", describe(disks))
	}
	if len(whole) == 0 {
		whole = where(disks, func(d Disk) bool {
			return d.mark.whole && d.mark.name == e.name && d.mark.ofCluster(cluster) && d.matches(e.Match)
		})
	}
	if len(whole) == 0 {
		return nil
	}
	set := whole[0].mark.set()
	// A power cut may have come between the tables of an array's disks.
	own := where(disks, func(d Disk) bool { return d.mark.set() == set })
	ids := map[id]bool{}
	for _, d := range own {
		ids[d.mark.id] = true
	}
	switch {
	case slices.ContainsFunc(whole, func(d Disk) bool { return d.mark.set() != set }):
		return faultf("detach the wrong one, or "+mendMatch, "could be any of %s", describe(whole))
	case len(ids) < len(own):
		return faultf("detach the copy", "is there twice: %s", describe(own))
	case !whole[0].mark.madeFor(e.DataDisk):
		return faultf("give the entry its old settings, or attach a blank disk", "was not made as %s, and was left as it is: %s", fixed(e.DataDisk), describe(own))
	case len(own) < e.Count() && e.RAID.Level == manifests.Stripe:
		return faultf("attach the others again; or accept the loss, erase these and set ephemeral", "has only %d of its %d disks: %s", len(own), e.Count(), describe(own))
	}
	e.own = own
	return nil
}
