package squashfs

import (
	"encoding/binary"

	"github.com/kiln/kiln/builder/internal/record"
)

// The structures of squashfs 4.0, as Linux reads them.

var le = binary.LittleEndian

// Magic begins the file system.
const Magic = "hsqs"

const (
	superblockSize = 96
	compressorZstd = 6
	flagDuplicates = 0x40
	flagNoXattrs   = 0x200

	metadataSize = 8192
	// These bits mark a block that is stored as it is.
	metadataStored = 1 << 15
	blockStored    = 1 << 24

	// none stands for no fragment or no extended attributes, and noTable for no table.
	none    = 1<<32 - 1
	noTable = 1<<64 - 1

	maxName = 255
	// maxGroup is the most directory entries under one header.
	maxGroup = 256
	// dotEntries is added to a directory's size for "." and "..", which are not stored.
	dotEntries = 3
)

const (
	typeDir = iota + 1
	typeFile
	typeSymlink
	typeBlockDevice
	typeCharDevice
	typeFIFO
	_
	typeLargeDir
	typeLargeFile
)

type superblock struct {
	Magic                                                  [4]byte
	Inodes, Time, BlockSize, Fragments                     uint32
	Compressor, BlockLog, Flags, IDs, Major, Minor         uint16
	Root, Size, IDTable, XattrTable                        uint64
	InodeTable, DirectoryTable, FragmentTable, ExportTable uint64
}

type inodeHeader struct {
	Type, Mode, UID, GID uint16
	Time, Number         uint32
}

type dirInode struct {
	Block, Links uint32
	Size, Offset uint16
	Parent       uint32
}

type largeDirInode struct {
	Links, Size, Block, Parent uint32
	Indexes, Offset            uint16
	Xattr                      uint32
}

type fileInode struct{ Start, Fragment, Offset, Size uint32 }

type largeFileInode struct {
	Start, Size, Sparse            uint64
	Links, Fragment, Offset, Xattr uint32
}

// dirHeader holds Count less one, and dirEntry and dirIndex NameSize less one.
type dirHeader struct{ Count, Block, Number uint32 }

type dirEntry struct {
	Offset         uint16
	Delta          int16
	Type, NameSize uint16
}

type dirIndex struct{ Position, Block, NameSize uint32 }

type fragment struct {
	Start   uint64
	Size, _ uint32
}

// ref locates metadata: a block's offset in its table, and an offset within the
// unpacked block.
type ref uint64

func (r ref) block() uint32  { return uint32(r >> 16) }
func (r ref) offset() uint16 { return uint16(r) }

func encode[T any](v T) []byte { return record.Encode(le, v) }
