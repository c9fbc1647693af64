package squashfs

import (
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// fileTree is the entries as inodes and directories.
type fileTree struct {
	root *inode
	// inodes are sorted by path, and numbered from 1 in that order.
	inodes []*inode
	// ids are the owners and groups in use, sorted.
	ids []uint32
}

type inode struct {
	tree.Entry
	number, links uint32
	children      []child
	data          *fileData
	ref           ref
	written       bool
}

type child struct {
	name string
	*inode
}

func newFileTree(entries []tree.Entry) (fileTree, error) {
	entries = slices.SortedFunc(slices.Values(entries), func(a, b tree.Entry) int { return strings.Compare(a.Path, b.Path) })
	if len(entries) == 0 || entries[0].Path != "/" || entries[0].Kind != tree.Dir {
		return fileTree{}, errors.New("the file tree has no root directory")
	}
	var t fileTree
	byPath := make(map[string]*inode, len(entries))
	for i, e := range entries {
		if i > 0 && entries[i-1].Path == e.Path {
			return fileTree{}, fmt.Errorf("%s is in the file tree twice", e.Path)
		}
		if err := representable(e); err != nil {
			return fileTree{}, err
		}
		if e.Kind != tree.Hardlink {
			n := &inode{Entry: e, number: uint32(len(t.inodes) + 1)}
			t.inodes, t.ids, byPath[e.Path] = append(t.inodes, n), append(t.ids, e.UID, e.GID), n
		}
	}
	slices.Sort(t.ids)
	if t.ids = slices.Compact(t.ids); len(t.ids) > math.MaxUint16 {
		return fileTree{}, manifests.Inputf("the image's files have %d owners and groups; the limit is %d", len(t.ids), math.MaxUint16)
	}

	t.root = t.inodes[0]
	t.root.links = 2
	for _, e := range entries[1:] {
		n, parent := byPath[e.Path], byPath[path.Dir(e.Path)]
		if parent == nil || parent.Kind != tree.Dir {
			return fileTree{}, fmt.Errorf("the parent of %s is not a directory", e.Path)
		}
		switch e.Kind {
		case tree.Hardlink:
			if n = byPath[e.Target]; n == nil || n.Kind != tree.File {
				return fileTree{}, fmt.Errorf("hard link %s: %s is not a regular file", e.Path, e.Target)
			}
		case tree.Dir:
			n.links++      // Its ".".
			parent.links++ // Its "..".
		}
		n.links++
		parent.children = append(parent.children, child{path.Base(e.Path), n})
	}
	return t, nil
}

// representable refuses what Linux would take for a corrupt file system.
func representable(e tree.Entry) error {
	const maxTarget, maxMajor, maxMinor = 4095, 1<<12 - 1, 1<<20 - 1
	switch {
	case path.Clean(e.Path) != e.Path || strings.Contains(e.Path, "\x00") || len(path.Base(e.Path)) > maxName:
		return manifests.Inputf("%q, from %s: a path must be clean, and each name in it at most %d bytes", e.Path, e.Origin, maxName)
	case e.Kind == tree.Symlink && (e.Target == "" || len(e.Target) > maxTarget):
		return manifests.Inputf("%s, from %s: a link's target must have 1 to %d bytes", e.Path, e.Origin, maxTarget)
	case e.Major > maxMajor || e.Minor > maxMinor:
		return manifests.Inputf("%s, from %s: Linux has no device %d:%d", e.Path, e.Origin, e.Major, e.Minor)
	}
	return nil
}
