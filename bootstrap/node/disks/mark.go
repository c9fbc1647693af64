package disks

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/kiln/kiln/bootstrap/node/internal/block"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

const (
	labelPrefix = "kiln-data-"
	claimPrefix = "Kiln has not finished formatting this disk.\n1 "
	// minSize leaves room for both of a disk's edges and a file system.
	minSize = 64 * osimage.MiB
)

// partitionType stands for format 1 of a data disk.
var partitionType = osimage.MustGUID("6b696c6e-0001-4d1c-9a57-3e0f5b7d24c8")

// id is the GUID of a disk's one partition. It has three bytes that stand for the cluster, three for what
// formatting fixes, six that the disks of one array share, and four of its own.
type id = uuid.UUID

func digest(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return sum[:3]
}

// fixed is all of an entry that cannot change once its disk has data.
func fixed(d manifests.DataDisk) string {
	if d.HoldsCluster() {
		return d.Layout() + " for " + d.Mount
	}
	return d.Layout()
}

func newSet(cluster string, d manifests.DataDisk) (set id) {
	copy(set[:], slices.Concat(digest(cluster), digest(fixed(d))))
	_, _ = rand.Read(set[6:12]) // It never fails.
	return set
}

func newMember(set id) id {
	_, _ = rand.Read(set[12:]) // It never fails.
	return set
}

// mark is how Kiln knows a disk again. A format begins with a claim, in the first sector, and ends with the
// partition table. So a disk that has the table is whole, and is never formatted again.
type mark struct {
	name           string
	id             id
	claimed, whole bool
	// span is the partition's, once the disk is whole.
	span osimage.Span
}

func (m mark) set() id {
	clear(m.id[12:])
	return m.id
}

func (m mark) ofCluster(name string) bool { return bytes.Equal(m.id[:3], digest(name)) }

func (m mark) madeFor(d manifests.DataDisk) bool { return bytes.Equal(m.id[3:6], digest(fixed(d))) }

func (m mark) claimSector() []byte {
	sector := make([]byte, osimage.SectorSize)
	copy(sector, fmt.Sprintf("%s%s %s\n", claimPrefix, m.name, m.id))
	return sector
}

func parseClaim(sector []byte) (m mark) {
	line, _, _ := strings.Cut(strings.TrimPrefix(string(sector), claimPrefix), "\n")
	name, text, _ := strings.Cut(line, " ")
	m.name, m.claimed = name, true
	if m.id.UnmarshalText([]byte(text)) != nil || !bytes.Equal(sector, m.claimSector()) {
		return mark{}
	}
	return m
}

func (d *Disk) readMark(disk io.ReaderAt) error {
	if d.Size < minSize {
		return nil
	}
	sector := make([]byte, osimage.SectorSize)
	if _, err := disk.ReadAt(sector, 0); err != nil {
		return err
	}
	claim := parseClaim(sector)
	table, err := osimage.ReadTable(disk, d.Size, d.Sector)
	if errors.Is(err, osimage.ErrNoTable) {
		// Some programs that take a disk leave its first sector as it is.
		if claim.claimed && block.CheckBlank(disk, osimage.Span{Start: osimage.SectorSize, Size: osimage.MiB - osimage.SectorSize}) == nil {
			d.mark = claim
		}
		return nil
	}
	d.system = slices.ContainsFunc(table.Partitions, func(p osimage.Partition) bool { return p.Label == osimage.LabelState })
	if len(table.Partitions) > 0 && table.Partitions[0].Type == partitionType {
		p := table.Partitions[0]
		d.mark = mark{name: strings.TrimPrefix(p.Label, labelPrefix), id: id(p.GUID), claimed: claim.claimed, whole: true, span: p.Span}
	}
	return err
}

func (d Disk) table() osimage.Table {
	span := d.mark.span
	if !d.mark.whole {
		// The disk's last bytes hold the table's copy.
		span = osimage.Span{Start: osimage.MiB, Size: d.Size/osimage.MiB*osimage.MiB - 2*osimage.MiB}
	}
	return osimage.Table{
		Disk:       osimage.GUID(uuid.NewSHA1(d.mark.id, nil)),
		Partitions: []osimage.Partition{{Type: partitionType, GUID: osimage.GUID(d.mark.id), Label: labelPrefix + d.mark.name, Span: span}},
	}
}

type write struct {
	data []byte
	at   int64
}

// inOrder has each write on the disk before the next begins.
func inOrder(s block.Storage, writes ...write) error {
	for _, w := range writes {
		if _, err := s.WriteAt(w.data, w.at); err != nil {
			return err
		}
		if err := s.Sync(); err != nil {
			return err
		}
	}
	return nil
}

// claim takes a disk that has been found blank. At no point does it look like somebody's data.
func (d *Disk) claim(s block.Storage, name string, member id) error {
	d.mark = mark{name: name, id: member, claimed: true}
	return inOrder(s, write{make([]byte, osimage.MiB-osimage.SectorSize), osimage.SectorSize}, write{d.mark.claimSector(), 0})
}

// finish puts the table in the place of the claim, which goes last.
func (d *Disk) finish(s block.Storage) error {
	if !d.mark.claimed {
		return nil
	}
	table := d.table()
	head, tail, err := table.Encode(d.Size, d.Sector)
	if err != nil {
		return err
	}
	d.mark.claimed, d.mark.whole, d.mark.span = false, true, table.Partitions[0].Span
	return inOrder(s, write{tail, d.Size - int64(len(tail))}, write{head[d.Sector:], d.Sector}, write{head[:d.Sector], 0})
}
