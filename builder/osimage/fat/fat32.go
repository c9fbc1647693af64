package fat

import (
	"fmt"
	"time"

	"github.com/kiln/kiln/builder/osimage"
)

const (
	// MinSize is the least volume with the 65,525 clusters that make it FAT32.
	MinSize  = 33 * osimage.MiB
	maxSize  = 32 * osimage.GiB
	reserved = 32 // Sectors before the first table.
	spare    = 6  // The sector at which the first two are repeated.
)

// Volume describes a FAT32 file system.
type Volume struct {
	// Size is a whole number of MiB.
	Size int64
	// Start is the volume's offset on its disk.
	Start int64
	// Label is up to 11 upper-case characters.
	Label  string
	Serial uint32
	// Time stamps every file.
	Time time.Time
	// Files maps absolute paths to content. Folders are implied.
	Files map[string][]byte
}

// Lay calls put with each part of the volume. What lies between them is zero.
func (v Volume) Lay(put func(at int64, data []byte)) error {
	if v.Size < MinSize || v.Size > maxSize || v.Size%osimage.MiB != 0 {
		return fmt.Errorf("a FAT32 volume is a whole number of MiB from 33 MiB to 32 GiB, not %d bytes", v.Size)
	}
	root, err := treeOf(v.Files)
	if err != nil {
		return err
	}
	p := plan{label: v.Label, stamp: stampOf(v.Time), clusterSize: 4096}
	if v.Size < 260*osimage.MiB {
		p.clusterSize = sector
	}
	tableSize := osimage.RoundUp((v.Size/p.clusterSize+firstCluster)*4, 4096)
	p.dataStart = reserved*sector + 2*tableSize
	p.allocate(root)
	free := (v.Size-p.dataStart)/p.clusterSize - int64(len(p.chains))
	if free < 0 {
		return ErrFull
	}
	put(p.dataStart, p.content(root, 0))
	p.place(root, put)

	var table []byte
	for _, next := range p.table() {
		table = le.AppendUint32(table, next)
	}
	put(reserved*sector, table)
	put(reserved*sector+tableSize, table)

	const heads = 64 // So that a cylinder is 1 MiB.
	boot := p.bootSector("FAT32", "KILN", reserved, heads, 64, v.Serial)
	le.PutUint32(boot[28:], uint32(v.Start/sector))
	le.PutUint32(boot[32:], uint32(v.Size/sector))
	le.PutUint32(boot[36:], uint32(tableSize/sector))
	le.PutUint32(boot[44:], root.cluster)
	le.PutUint16(boot[48:], 1) // FSInfo.
	le.PutUint16(boot[50:], spare)
	boot = append(boot, infoSector(uint32(free), p.nextCluster()-1)...)
	put(0, boot)
	put(spare*sector, boot)
	return nil
}

func infoSector(free, lastUsed uint32) []byte {
	s := make([]byte, sector)
	copy(s, "RRaA")
	copy(s[484:], "rrAa")
	le.PutUint32(s[488:], free)
	le.PutUint32(s[492:], lastUsed)
	copy(s[510:], "\x55\xaa")
	return s
}
