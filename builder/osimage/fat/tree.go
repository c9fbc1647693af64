package fat

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/osimage"
)

const (
	sector       = osimage.SectorSize
	firstCluster = 2
	// A narrower table keeps the low bits of these two.
	mediaMark  = 0x0fffff00 | fixedDisk
	endOfChain = 0x0fffffff
	fixedDisk  = 0xf8
)

// ErrFull says that the files do not fit.
var ErrFull = errors.New("the files do not fit the FAT file system")

// node is a file, or a folder if children is not nil.
type node struct {
	name     string
	children []*node
	data     []byte
	cluster  uint32
}

func treeOf(files map[string][]byte) (*node, error) {
	root := &node{children: []*node{}}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := root.add(name, files[name]); err != nil {
			return nil, err
		}
	}
	return root, nil
}

func (n *node) add(file string, data []byte) error {
	if !path.IsAbs(file) || path.Clean(file) != file {
		return fmt.Errorf("%q is not a clean absolute path", file)
	}
	names := strings.Split(file[1:], "/")
	for i, name := range names {
		if !validName(name) {
			return fmt.Errorf("FAT cannot hold the name %q", name)
		}
		last := i == len(names)-1
		at := slices.IndexFunc(n.children, func(c *node) bool { return strings.EqualFold(c.name, name) })
		switch {
		case at >= 0 && (last || n.children[at].children == nil):
			return fmt.Errorf("%s collides with %s, since FAT ignores case", file, n.children[at].name)
		case at >= 0:
			n = n.children[at]
		case last:
			n.children = append(n.children, &node{name: name, data: data})
		default:
			n.children = append(n.children, &node{name: name, children: []*node{}})
			n = n.children[len(n.children)-1]
		}
	}
	return nil
}

// plan is what the kinds of FAT have in common.
type plan struct {
	label                  string
	stamp                  stamp
	clusterSize, dataStart int64
	// chains is the table, from firstCluster on.
	chains []uint32
}

func (p *plan) nextCluster() uint32 { return firstCluster + uint32(len(p.chains)) }

func (p *plan) table() []uint32 { return append([]uint32{mediaMark, endOfChain}, p.chains...) }

// allocate gives the nodes and all below them consecutive clusters. An empty file has none.
func (p *plan) allocate(nodes ...*node) {
	for _, n := range nodes {
		if count := osimage.RoundUp(int64(len(p.content(n, 0))), p.clusterSize) / p.clusterSize; count > 0 {
			n.cluster = p.nextCluster()
			for range count - 1 {
				p.chains = append(p.chains, p.nextCluster()+1)
			}
			p.chains = append(p.chains, endOfChain)
		}
		p.allocate(n.children...)
	}
}

// place puts the content of all that is below a folder.
func (p *plan) place(folder *node, put func(at int64, data []byte)) {
	parent := folder.cluster
	if folder.name == "" {
		parent = 0 // How ".." names the root.
	}
	for _, n := range folder.children {
		if n.cluster != 0 {
			put(p.dataStart+int64(n.cluster-firstCluster)*p.clusterSize, p.content(n, parent))
		}
		p.place(n, put)
	}
}

// content returns a file's data, or a folder's entries.
func (p *plan) content(n *node, parent uint32) (out []byte) {
	switch {
	case n.children == nil:
		return n.data
	case n.name == "":
		out = p.stamp.entry(p.label, attrLabel, 0, 0)
	default:
		out = append(p.stamp.entry(".", attrFolder, n.cluster, 0), p.stamp.entry("..", attrFolder, parent, 0)...)
	}
	taken := map[string]bool{}
	for _, c := range n.children {
		short, exact := shortName(c.name, taken)
		taken[short] = true
		if !exact {
			out = append(out, LongName(c.name, short)...)
		}
		attr := byte(attrArchive)
		if c.children != nil {
			attr = attrFolder
		}
		out = append(out, p.stamp.entry(short, attr, c.cluster, len(c.data))...)
	}
	return out
}

// bootSector fills in the fields that every kind has. Those from the drive's number on begin at tail.
func (p *plan) bootSector(kind, maker string, reserved, heads uint16, tail int, serial uint32) []byte {
	s, code := make([]byte, sector), tail+26
	copy(s, []byte{0xeb, byte(code - 2), 0x90})
	copy(s[3:], fmt.Sprintf("%-8s", maker))
	le.PutUint16(s[11:], sector)
	s[13] = byte(p.clusterSize / sector)
	le.PutUint16(s[14:], reserved)
	s[16] = 2 // Tables.
	s[21] = fixedDisk
	le.PutUint16(s[24:], 32) // Sectors in a track.
	le.PutUint16(s[26:], heads)
	s[tail], s[tail+2] = 0x80, 0x29
	le.PutUint32(s[tail+3:], serial)
	copy(s[tail+7:], fmt.Sprintf("%-11.11s%-8s", p.label, kind))
	copy(s[code:], "\xcd\x18") // Tells a BIOS to try the next device.
	copy(s[510:], "\x55\xaa")
	return s
}
