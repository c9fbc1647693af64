package squashfs

import (
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/layers/tree"
)

// The limits of Open, far above any real root.
const (
	maxEntries = 500_000
	maxNames   = 64 << 20 // Bytes of paths and link targets.
	maxContent = 64 << 30
)

var errCorrupt = errors.New("the squashfs is corrupt")

type reader struct {
	r       io.ReaderAt
	super   superblock
	decoder *zstd.Decoder
	blocks  blockCache

	tree                    *tree.Tree
	entries, names, content uint64
}

// Open lists a file system that Write made. Files are read from r when opened, and
// their SHA256 is not set. Each name of a hard link appears as a File.
func Open(r io.ReaderAt) (*tree.Tree, error) {
	super, err := record.Read[superblock](r, le, 0)
	if err != nil {
		return nil, err
	}
	if string(super.Magic[:]) != Magic || super.Major != 4 || super.Compressor != compressorZstd || super.BlockSize != blockSize {
		return nil, errors.New("not a squashfs that Kiln wrote")
	}
	if err := record.Fill(r, make([]byte, 1), super.Size-1); err != nil {
		return nil, err
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(blockSize), zstd.WithDecoderConcurrency(0))
	if err != nil {
		return nil, err
	}
	fs := &reader{r: r, super: super, decoder: decoder, tree: tree.New()}
	if err := fs.walk("/", ref(super.Root)); err != nil {
		return nil, err
	}
	return fs.tree, nil
}

// walk adds an inode and all below it. The tree's limit on a path ends any loop.
func (fs *reader) walk(name string, at ref) error {
	c := fs.cursor(fs.super.InodeTable, at)
	h := next[inodeHeader](c)
	e := tree.Entry{Path: name, Mode: uint32(h.Mode & 0o7777), Origin: "the squashfs"}
	e.UID, e.GID = lookup[uint32](c, fs.super.IDTable, uint32(h.UID)), lookup[uint32](c, fs.super.IDTable, uint32(h.GID))
	var dir largeDirInode
	switch h.Type {
	case typeDir:
		d := next[dirInode](c)
		e.Kind, dir = tree.Dir, largeDirInode{Size: uint32(d.Size), Block: d.Block, Offset: d.Offset}
	case typeLargeDir:
		e.Kind, dir = tree.Dir, next[largeDirInode](c)
	case typeFile:
		f := next[fileInode](c)
		e.Content = fs.file(largeFileInode{Start: uint64(f.Start), Size: uint64(f.Size), Fragment: f.Fragment, Offset: f.Offset}, c)
	case typeLargeFile:
		e.Content = fs.file(next[largeFileInode](c), c)
	case typeSymlink:
		e.Kind, e.Target = tree.Symlink, string(c.take(int(next[[2]uint32](c)[1])))
	case typeBlockDevice, typeCharDevice:
		device := next[[2]uint32](c)[1]
		e.Kind, e.Major, e.Minor = tree.CharDevice, device>>8&0xfff, device&0xff|device>>12&^0xff
		if h.Type == typeBlockDevice {
			e.Kind = tree.BlockDevice
		}
	case typeFIFO:
		e.Kind = tree.FIFO
	default:
		c.fail(errCorrupt)
	}
	if c.err != nil {
		return c.err
	}
	fs.entries, fs.names, fs.content = fs.entries+1, fs.names+uint64(len(name)+len(e.Target)), fs.content+min(uint64(e.Content.Size), maxContent+1)
	if fs.entries > maxEntries || fs.names > maxNames || fs.content > maxContent {
		return fmt.Errorf("the squashfs is over the limits of %d files, %d MiB of names and %d GiB of content", maxEntries, maxNames>>20, maxContent>>30)
	}
	if err := fs.tree.Add(e); err != nil {
		return err
	}
	return fs.walkListing(name, dir)
}

func (fs *reader) walkListing(parent string, dir largeDirInode) error {
	c, previous := fs.cursor(fs.super.DirectoryTable, ref(dir.Block)<<16|ref(dir.Offset)), ""
	for c.taken+dotEntries < int64(dir.Size) {
		group := next[dirHeader](c)
		if group.Count >= maxGroup {
			return errCorrupt
		}
		for range group.Count + 1 {
			entry := next[dirEntry](c)
			name := string(c.take(int(entry.NameSize) + 1))
			if name <= previous || name == "." || name == ".." || strings.Contains(name, "/") {
				c.fail(errCorrupt)
			}
			if c.err != nil {
				return c.err
			}
			if err := fs.walk(path.Join(parent, name), ref(group.Block)<<16|ref(entry.Offset)); err != nil {
				return err
			}
			previous = name
		}
	}
	return nil
}
