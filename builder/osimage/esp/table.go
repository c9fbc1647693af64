package esp

import (
	"bytes"
	"errors"
	"slices"

	"github.com/kiln/kiln/builder/osimage/fat"
)

func (f *Folder) next(cluster uint32) uint32 { return le.Uint32(f.table[4*cluster:]) & endOfChain }
func (f *Folder) link(cluster, next uint32)  { le.PutUint32(f.table[4*cluster:], next) }
func (f *Folder) offset(cluster uint32) int64 {
	return f.data + int64(cluster-firstCluster)*f.size
}

// chain ends even if the table leads in a circle.
func (f *Folder) chain(cluster uint32) (chain []uint32) {
	for ; cluster >= firstCluster && cluster < f.clusters && len(chain) < int(f.clusters); cluster = f.next(cluster) {
		chain = append(chain, cluster)
	}
	return chain
}

// runs calls do with each range of a file that lies in one piece, and its place on the volume.
func (f *Folder) runs(chain []uint32, do func(from, to, at int64) error) error {
	for start, end := 0, 1; start < len(chain); end++ {
		if end < len(chain) && chain[end] == chain[end-1]+1 {
			continue
		}
		if err := do(int64(start)*f.size, int64(end)*f.size, f.offset(chain[start])); err != nil {
			return err
		}
		start = end
	}
	return nil
}

func (f *Folder) read(chain []uint32) ([]byte, error) {
	data := make([]byte, int64(len(chain))*f.size)
	return data, f.runs(chain, func(from, to, at int64) error {
		_, err := f.dev.ReadAt(data[from:to], at)
		return err
	})
}

// used marks the clusters of every file and folder, but for some names in this folder.
func (f *Folder) used(without []string) ([]bool, error) {
	used := make([]bool, f.clusters)
	for folders, seen := []uint32{f.root}, map[uint32]bool{}; len(folders) > 0; folders = folders[1:] {
		if seen[folders[0]] {
			continue
		}
		seen[folders[0]] = true
		d, err := f.list(folders[0])
		if err != nil {
			return nil, err
		}
		for _, c := range d.chain {
			used[c] = true
		}
		for _, e := range fat.Entries(d.raw) {
			switch {
			case e.Folder && e.Name != "..":
				folders = append(folders, e.Cluster)
			case !e.Folder && (d.chain[0] != f.directory.chain[0] || !slices.Contains(without, e.Name)):
				for _, c := range f.chain(e.Cluster) {
					used[c] = true
				}
			}
		}
	}
	return used, nil
}

// reclaim frees what no name leads to. Nothing else frees a cluster, so neither what a
// power cut has orphaned nor a file with two names does any harm.
func (f *Folder) reclaim() error {
	used, err := f.used(nil)
	for c := uint32(firstCluster); c < f.clusters && err == nil; c++ {
		if !used[c] && f.next(c) != badCluster {
			f.link(c, 0)
		}
	}
	return err
}

// flushTable writes the sectors of each copy that differ. Whichever of them reach the
// disk, the chains of the files that have names are as they were.
func (f *Folder) flushTable() error {
	stored := make([]byte, len(f.table))
	for n := range f.copies {
		start := f.tableStart + n*int64(len(f.table))
		if _, err := f.dev.ReadAt(stored, start); err != nil {
			return err
		}
		for at := 0; at < len(stored); at += sector {
			if want := f.table[at:][:sector]; !bytes.Equal(stored[at:][:sector], want) {
				if _, err := f.dev.WriteAt(want, start+int64(at)); err != nil {
					return err
				}
			}
		}
	}
	var free uint32
	for c := uint32(firstCluster); c < f.clusters; c++ {
		if f.next(c) == 0 {
			free++
		}
	}
	var err error
	if f.info > 0 && f.info < f.tableStart {
		const freeCount = 488
		_, err = f.dev.WriteAt(le.AppendUint32(nil, free), f.info+freeCount)
	}
	return errors.Join(err, f.dev.Sync())
}
