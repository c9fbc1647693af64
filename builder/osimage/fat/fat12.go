package fat

import (
	"hash/crc32"
	"slices"
	"time"
)

const (
	floppySectors = 2048
	tableSectors  = 6
	rootEntries   = 16
	rootStart     = (1 + 2*tableSectors) * sector
)

// Floppy returns a FAT12 volume of 1 MiB, the smallest that every hypervisor takes as a disk.
// The label and the files are as in Volume.
func Floppy(label string, files map[string][]byte) ([]byte, error) {
	root, err := treeOf(files)
	if err != nil {
		return nil, err
	}
	disk := make([]byte, floppySectors*sector)
	p := plan{label: label, stamp: stamp{writtenDay: stampOf(time.Time{}).writtenDay}, clusterSize: sector, dataStart: rootStart + rootEntries*EntrySize}
	// The root has a place of its own, before the clusters.
	p.allocate(root.children...)
	entries := p.content(root, 0)
	if len(entries) > rootEntries*EntrySize || int(p.dataStart)+len(p.chains)*sector > len(disk) {
		return nil, ErrFull
	}
	copy(disk[rootStart:], entries)
	p.place(root, func(at int64, data []byte) { copy(disk[at:], data) })

	var table []byte
	for pair := range slices.Chunk(append(p.table(), make([]uint32, len(p.chains)%2)...), 2) {
		table = append(table, le.AppendUint32(nil, pair[0]&0xfff|pair[1]<<12)[:3]...)
	}
	copy(disk[sector:], table)
	copy(disk[(1+tableSectors)*sector:], table)

	const reserved, heads = 1, 2
	boot := p.bootSector("FAT12", "MSWIN4.1", reserved, heads, 36, crc32.ChecksumIEEE(disk))
	le.PutUint16(boot[17:], rootEntries)
	le.PutUint16(boot[19:], floppySectors)
	le.PutUint16(boot[22:], tableSectors)
	copy(disk, boot)
	return disk, nil
}
