package vmdk

import (
	"compress/zlib"
	"encoding/binary"
	"errors"
	"io"

	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/internal/sparse"
)

// Open returns the disk in a stream-optimised VMDK. It never opens another extent.
func Open(r *io.SectionReader) (*io.SectionReader, error) {
	h, err := record.Read[header](r, le, 0)
	if err == nil && h.Directory == directoryAtEnd {
		h, err = record.Read[header](r, le, uint64(r.Size()-2*sector))
	}
	switch {
	case err != nil:
		return nil, err
	case string(h.Magic[:]) != Magic:
		return nil, io.ErrUnexpectedEOF
	case h.Flags&flagsStream != flagsStream || h.Grain != grain/sector || h.TableEntries != tableEntries || h.Capacity > maxCapacity/sector:
		return nil, errors.New("it is not a stream-optimised VMDK; convert it with qemu-img convert -O raw")
	}
	return sparse.FromBlocks(int64(h.Capacity)*sector, grain, func(i int64, block []byte) error {
		table, err := record.Read[uint32](r, le, h.Directory*sector+uint64(i/tableEntries)*4)
		if err != nil || table == 0 {
			return err
		}
		at, err := record.Read[uint32](r, le, uint64(table)*sector+uint64(i%tableEntries)*4)
		if err != nil || at == 0 {
			return err
		}
		z, err := zlib.NewReader(io.NewSectionReader(r, int64(at)*sector+int64(binary.Size(grainHeader{})), 2*grain))
		if err == nil {
			_, err = io.ReadFull(z, block)
		}
		return err
	}), nil
}
