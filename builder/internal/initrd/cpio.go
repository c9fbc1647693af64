package initrd

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/kiln/kiln/layers/tree"
)

// typeBits has the kinds of entry that an initrd holds.
var typeBits = map[tree.Kind]uint32{tree.CharDevice: 0o020000, tree.Dir: 0o040000, tree.File: 0o100000}

// writeCpio writes the "newc" archive that Linux unpacks. The entries must list parents first. All times are zero.
func writeCpio(w io.Writer, entries []tree.Entry) error {
	out := bufio.NewWriterSize(w, 64<<10)
	for i, e := range entries {
		if err := writeEntry(out, uint32(i+1), e); err != nil {
			return fmt.Errorf("archiving %s: %w", e.Path, err)
		}
	}
	writeHeader(out, "TRAILER!!!", [11]uint32{4: 1})
	return out.Flush()
}

func writeEntry(out *bufio.Writer, inode uint32, e tree.Entry) error {
	size := e.Content.Size
	if typeBits[e.Kind] == 0 {
		return errors.New("it is not a regular file, a folder or a character device")
	}
	if size > math.MaxUint32 {
		return fmt.Errorf("%d bytes is over the format's limit of 4 GiB", size)
	}
	name := cmp.Or(strings.TrimPrefix(e.Path, "/"), ".")
	writeHeader(out, name, [11]uint32{inode, typeBits[e.Kind] | e.Mode&0o7777, e.UID, e.GID, 1, 0, uint32(size), 0, 0, e.Major, e.Minor})
	if size == 0 {
		return nil
	}
	r, err := e.Content.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	copied, err := io.Copy(out, r)
	if err != nil {
		return err
	}
	if copied != size {
		return fmt.Errorf("read %d bytes, expected %d", copied, size)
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
