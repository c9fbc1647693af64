package early

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/google/uuid"

	"github.com/kiln/kiln/bootstrap/node/internal/block"
	"github.com/kiln/kiln/builder/osimage"
)

type storage = block.Storage

func stateIndex(t osimage.Table) int {
	return slices.IndexFunc(t.Partitions, func(p osimage.Partition) bool { return p.Label == osimage.LabelState })
}

// checkRoom refuses a disk that cannot hold both slots and the state.
func (d disk) checkRoom(slot int64) error {
	if need := osimage.NewPlan(slot).MinDisk(); d.size < need {
		return fmt.Errorf("the disk %s is too small: this image needs at least %d GiB; enlarge the disk or lower image.disk.slot",
			d, osimage.RoundUp(need, osimage.GiB)/osimage.GiB)
	}
	return nil
}

// plan returns the table that the disk should have.
func (d bootDisk) plan(slot int64) (osimage.Table, error) {
	t := d.table
	t.Partitions = slices.Clone(t.Partitions)
	// The disk's last bytes hold the table's copy.
	end := (d.size - 64<<10) / osimage.MiB * osimage.MiB
	if i := stateIndex(t); i >= 0 {
		if slices.ContainsFunc(t.Partitions, func(p osimage.Partition) bool { return p.End() > d.size-17<<10 }) {
			return t, fmt.Errorf("the disk %s has shrunk and its last partition is cut off; give it back its size", d.disk)
		}
		state := &t.Partitions[i]
		if !slices.ContainsFunc(t.Partitions, func(p osimage.Partition) bool { return p.Start > state.Start }) {
			state.Size = max(state.Size, end-state.Start)
		}
		return t, nil
	}

	at, parts := osimage.NewPlan(slot), t.Partitions
	if len(parts) != 3 || parts[1].Span != at.VerityA || parts[2].Start != at.RootA.Start || parts[2].Size > slot {
		return t, fmt.Errorf("the disk %s has no partition labelled %s, and its partitions are not those of a new image; "+
			"nothing was changed: restore the label, or write the image to the disk again", d.disk, osimage.LabelState)
	}
	if err := d.checkRoom(slot); err != nil {
		return t, err
	}
	parts[2].Span = at.RootA
	return osimage.Table{Disk: osimage.GUID(uuid.New()), Code: t.Code, Partitions: append(parts,
		osimage.Partition{Type: parts[1].Type, GUID: osimage.GUID(uuid.New()), Label: osimage.LabelVerityB, Span: at.VerityB},
		osimage.Partition{Type: parts[2].Type, GUID: osimage.GUID(uuid.New()), Label: osimage.LabelRootB, Span: at.RootB},
		osimage.Partition{Type: osimage.TypeState, GUID: osimage.GUID(uuid.New()), Label: osimage.LabelState, Span: osimage.Span{Start: at.StateStart, Size: end - at.StateStart}},
	)}, nil
}

// commit writes a planned table. A new state is formatted before the table names
// it, so one that a table names is whole and is never formatted again.
func (d bootDisk) commit(s storage, t osimage.Table, format func() error) error {
	if stateIndex(d.table) < 0 {
		if err := format(); err != nil {
			return err
		}
	}
	// Mending first gives the change two good copies to start from.
	if _, err := osimage.ReadTable(firstCopy{s}, d.size, d.sector); errors.Is(err, osimage.ErrNoTable) {
		head, _, err := d.table.Encode(d.size, d.sector)
		if err == nil {
			err = update(s, head, 0)
		}
		if err != nil {
			return err
		}
	}
	head, tail, err := t.Encode(d.size, d.sector)
	if err != nil {
		return err
	}
	if err := update(s, tail, d.size-int64(len(tail))); err != nil {
		return err
	}
	return update(s, head, 0)
}

// firstCopy is a disk that reads as zeros after its first MiB, where only the
// table's second copy can lie.
type firstCopy struct{ io.ReaderAt }

func (f firstCopy) ReadAt(p []byte, offset int64) (int, error) {
	if offset >= osimage.MiB {
		clear(p)
		return len(p), nil
	}
	return f.ReaderAt.ReadAt(p, offset)
}

// update writes and flushes one copy of the table, unless the disk has it already.
func update(s storage, want []byte, offset int64) error {
	have := make([]byte, len(want))
	if _, err := s.ReadAt(have, offset); err == nil && bytes.Equal(have, want) {
		return nil
	}
	_, err := s.WriteAt(want, offset)
	if err == nil {
		err = s.Sync()
	}
	if err != nil {
		return fmt.Errorf("writing the partition table: %w", err)
	}
	return nil
}
