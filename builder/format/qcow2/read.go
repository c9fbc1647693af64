package qcow2

import (
	"errors"
	"io"
	"math"

	"github.com/klauspost/compress/flate"

	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/internal/sparse"
)

// Open returns the disk in a qcow2 file. It never follows a backing file.
func Open(r io.ReaderAt) (*io.SectionReader, error) {
	h, err := record.Read[header](r, be, 0)
	if err != nil {
		return nil, err
	}
	if h.BackingFile != 0 || h.Encryption != 0 || h.ClusterBits != clusterBits || h.Version > 3 || h.Version == 3 && h.Incompatible != 0 || h.Size > math.MaxInt64 {
		return nil, errors.New("it uses qcow2 features that Kiln does not write; convert it with qemu-img convert -O raw")
	}
	return sparse.FromBlocks(int64(h.Size), cluster, func(i int64, block []byte) error {
		if i/tableEntries >= int64(h.L1Size) {
			return errors.New("the qcow2 table is shorter than the disk")
		}
		table, err := record.Read[uint64](r, be, h.L1+uint64(i/tableEntries)*8)
		if err != nil || table&offsetMask == 0 {
			return err
		}
		entry, err := record.Read[uint64](r, be, table&offsetMask+uint64(i%tableEntries)*8)
		switch {
		case err != nil:
			return err
		case entry&flagCompressed != 0:
			_, err = io.ReadFull(flate.NewReader(io.NewSectionReader(r, int64(entry&(1<<sectorsShift-1)), 2*cluster)), block)
			return err
		case entry&flagZero != 0 || entry&offsetMask == 0:
			return nil
		}
		return record.Fill(r, block, entry&offsetMask)
	}), nil
}
