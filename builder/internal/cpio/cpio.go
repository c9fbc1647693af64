// Package cpio writes the "newc" archives that Linux unpacks as an initrd.
package cpio

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/kiln/kiln/layers/tree"
)

var typeBits = map[tree.Kind]uint32{
	tree.FIFO: 0o010000, tree.CharDevice: 0o020000, tree.Dir: 0o040000,
	tree.BlockDevice: 0o060000, tree.File: 0o100000, tree.Symlink: 0o120000,
}

// inode is what the names of one file share.
type inode struct {
	tree.Entry
	number, links, written uint32
}

// Write archives entries, which must list parents first. All times are zero.
func Write(w io.Writer, entries []tree.Entry) error {
	inodes := make(map[string]*inode, len(entries))
	for i, e := range entries {
		if e.Kind != tree.Hardlink {
			inodes[e.Path] = &inode{Entry: e, number: uint32(i + 1), links: 1}
		}
	}
	for _, e := range entries {
		if e.Kind == tree.Hardlink {
			target := inodes[e.Target]
			if target == nil || target.Kind != tree.File {
				return fmt.Errorf("hard link %s: %s is not a regular file", e.Path, e.Target)
			}
			target.links++
			inodes[e.Path] = target
		}
	}
	out := bufio.NewWriterSize(w, 64<<10)
	for _, e := range entries {
		name := strings.TrimPrefix(e.Path, "/")
		if name == "" {
			name = "."
		}
		if err := inodes[e.Path].write(out, name); err != nil {
			return fmt.Errorf("archiving %s: %w", e.Path, err)
		}
	}
	writeHeader(out, "TRAILER!!!", [11]uint32{4: 1})
	return out.Flush()
}

func (n *inode) write(out *bufio.Writer, name string) error {
	var body tree.Content
	n.written++
	switch {
	case n.Kind == tree.Symlink:
		body = tree.Bytes([]byte(n.Target))
	case n.Kind == tree.File && n.written == n.links: // The last name carries the data.
		body = n.Content
	}
	if body.Size > math.MaxUint32 {
		return fmt.Errorf("%d bytes is over the format's limit of 4 GiB", body.Size)
	}
	writeHeader(out, name, [11]uint32{n.number, typeBits[n.Kind] | n.Mode&0o7777, n.UID, n.GID, n.links, 0, uint32(body.Size), 0, 0, n.Major, n.Minor})
	if body.Size == 0 {
		return nil
	}
	r, err := body.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	copied, err := io.Copy(out, r)
	if err != nil {
		return err
	}
	if copied != body.Size {
		return fmt.Errorf("read %d bytes, expected %d", copied, body.Size)
	}
	_, err = out.Write(make([]byte, -copied&3))
	return err
}

// writeHeader leaves errors to out, which keeps the first.
func writeHeader(out *bufio.Writer, name string, fields [11]uint32) {
	b := []byte("070701")
	for _, f := range fields {
		b = fmt.Appendf(b, "%08X", f)
	}
	b = fmt.Appendf(b, "%08X%08X%s\x00", len(name)+1, 0, name)
	_, _ = out.Write(append(b, make([]byte, -len(b)&3)...))
}
