package squashfs

import (
	"math"
	"slices"

	"github.com/kiln/kiln/layers/tree"
)

var basicType = map[tree.Kind]uint16{
	tree.Dir: typeDir, tree.File: typeFile, tree.Symlink: typeSymlink,
	tree.BlockDevice: typeBlockDevice, tree.CharDevice: typeCharDevice, tree.FIFO: typeFIFO,
}

// tableWriter writes the inode and directory tables. Each refers into the other,
// so children come before their directory.
type tableWriter struct {
	inodes, dirs metadata
	time         uint32
	ids          []uint32
}

func (w *tableWriter) writeInode(n *inode, inodeType uint16, body ...[]byte) {
	uid, _ := slices.BinarySearch(w.ids, n.UID)
	gid, _ := slices.BinarySearch(w.ids, n.GID)
	n.ref, n.written = w.inodes.ref(), true
	w.inodes.write(encode(inodeHeader{inodeType, uint16(n.Mode & 0o7777), uint16(uid), uint16(gid), w.time, n.number}))
	w.inodes.write(body...)
}

func (w *tableWriter) writeLeaf(n *inode) {
	switch f := n.data; {
	case n.Kind == tree.Symlink:
		w.writeInode(n, typeSymlink, encode(n.links), encode(uint32(len(n.Target))), []byte(n.Target))
	case n.Kind == tree.FIFO:
		w.writeInode(n, typeFIFO, encode(n.links))
	case n.Kind != tree.File:
		w.writeInode(n, basicType[n.Kind], encode(n.links), encode(n.Minor&0xff|n.Major<<8|n.Minor&^0xff<<12))
	case n.links == 1 && f.start <= math.MaxUint32 && f.Size <= math.MaxUint32:
		w.writeInode(n, typeFile, encode(fileInode{uint32(f.start), f.fragment, f.offset, uint32(f.Size)}), encode(f.sizes))
	default:
		w.writeInode(n, typeLargeFile, encode(largeFileInode{f.start, uint64(f.Size), 0, n.links, f.fragment, f.offset, none}), encode(f.sizes))
	}
}

func (w *tableWriter) writeDir(dir *inode, parent uint32) {
	// Subdirectories first, so that this one's leaves lie together.
	for _, c := range dir.children {
		if c.Kind == tree.Dir {
			w.writeDir(c.inode, dir.number)
		}
	}
	for _, c := range dir.children {
		if !c.written {
			w.writeLeaf(c.inode)
		}
	}

	// The index has an entry for each metadata block that the listing enters, so
	// that a look-up in a large directory unpacks only one.
	var (
		start   = w.dirs.ref()
		indexed = start.block()
		index   [][]byte
		size    uint32
	)
	for rest := dir.children; len(rest) > 0; {
		at := w.dirs.ref()
		if name := rest[0].name; at.block() != indexed && len(index) < math.MaxUint16 {
			indexed = at.block()
			index = append(index, append(encode(dirIndex{size, indexed, uint32(len(name) - 1)}), name...))
		}
		group, count := encodeGroup(rest, metadataSize-int(at.offset()))
		w.dirs.write(group)
		size, rest = size+uint32(len(group)), rest[count:]
	}
	size += dotEntries
	if len(index) == 0 && size <= math.MaxUint16 {
		w.writeInode(dir, typeDir, encode(dirInode{start.block(), dir.links, uint16(size), start.offset(), parent}))
		return
	}
	large := largeDirInode{dir.links, size, start.block(), parent, uint16(len(index)), start.offset(), none}
	w.writeInode(dir, typeLargeDir, encode(large), slices.Concat(index...))
}

// encodeGroup encodes the leading children that can share a header, stopping once
// room bytes are used, and returns how many those are.
func encodeGroup(children []child, room int) (group []byte, count int) {
	first := children[0]
	group = encode(dirHeader{Block: first.ref.block(), Number: first.number})
	for _, c := range children {
		delta := int64(c.number) - int64(first.number)
		if count == maxGroup || count > 0 && len(group) >= room || c.ref.block() != first.ref.block() || delta != int64(int16(delta)) {
			break
		}
		group = append(group, encode(dirEntry{c.ref.offset(), int16(delta), basicType[c.Kind], uint16(len(c.name) - 1)})...)
		group = append(group, c.name...)
		count++
	}
	le.PutUint32(group, uint32(count-1))
	return group, count
}
