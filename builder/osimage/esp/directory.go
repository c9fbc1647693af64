package esp

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/kiln/kiln/builder/osimage/fat"
)

const (
	entrySize = fat.EntrySize
	deleted   = fat.Deleted
	// maxFolder is the format's own limit.
	maxFolder = 65536 * entrySize
)

type directory struct {
	chain []uint32
	raw   []byte
}

func (f *Folder) list(cluster uint32) (d directory, err error) {
	if d.chain = f.chain(cluster); len(d.chain) == 0 || int64(len(d.chain))*f.size > maxFolder {
		return d, errors.New("a folder of the ESP is damaged; repair it with fsck.vfat")
	}
	d.raw, err = f.read(d.chain)
	return d, err
}

func (d directory) find(name string) (fat.Entry, bool) {
	for _, e := range fat.Entries(d.raw) {
		if strings.EqualFold(e.Name, name) {
			return e, true
		}
	}
	return fat.Entry{}, false
}

// insert names a short entry, and puts it where all its parts share a sector.
func (f *Folder) insert(name string, short []byte) error {
	for n := 1; n == 1 || bytes.Contains(f.raw, short[:11]); n++ {
		copy(short, fmt.Sprintf("%-11s", fmt.Sprint("KILN~", n)))
	}
	parts := append(fat.LongName(name, string(short[:11])), short...)
	for start, at := 0, 0; at < len(f.raw); at += entrySize {
		if at%sector == 0 {
			start = at
		}
		switch {
		case f.raw[at] != 0 && f.raw[at] != deleted:
			start = at + entrySize
		case at+entrySize-start == len(parts):
			copy(f.raw[start:], parts)
			return f.commit(start)
		case f.raw[at] == 0 && (at+entrySize)%sector == 0:
			// Readers stop at the first entry that was never used.
			for i := start; i <= at; i += entrySize {
				f.raw[i] = deleted
			}
			if err := f.commit(at); err != nil {
				return err
			}
		}
	}
	return fmt.Errorf("the ESP's folder has no room for the name %s; delete the files in it that are not Kiln's", name)
}

// erase takes the short entry first, which would otherwise stay as a file under its short name.
func (f *Folder) erase(e fat.Entry) error {
	for at := e.End - entrySize; at >= e.Start; at -= entrySize {
		if f.raw[at] = deleted; at == e.Start || at%sector == 0 {
			if err := f.commit(at); err != nil {
				return err
			}
		}
	}
	return nil
}

// commit writes the sector of the folder that holds an offset.
func (f *Folder) commit(at int) error {
	start := int64(at / sector * sector)
	if _, err := f.dev.WriteAt(f.raw[start:][:sector], f.offset(f.directory.chain[start/f.size])+start%f.size); err != nil {
		return err
	}
	return f.dev.Sync()
}
