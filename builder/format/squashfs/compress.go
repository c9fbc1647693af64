package squashfs

import (
	"github.com/klauspost/compress/zstd"

	"github.com/kiln/kiln/builder/internal/ordered"
	"github.com/kiln/kiln/builder/source/cache"
)

// In blocks this small the next level takes three times as long, to save a fiftieth.
const level = zstd.SpeedDefault

type compressor struct {
	encoder *zstd.Encoder
	// identity tells apart encoders that may give different bytes.
	identity string
}

func newCompressor() (compressor, error) {
	// Linux sizes its decoder for a window of one block. dm-verity makes a checksum needless.
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithWindowSize(blockSize),
		zstd.WithAllLitEntropyCompression(true), zstd.WithEncoderCRC(false), zstd.WithEncoderConcurrency(ordered.Workers()))
	return compressor{encoder: encoder, identity: level.String() + " " + cache.ModuleVersion("github.com/klauspost/compress")}, err
}

// appendBlock appends a block compressed, or stored if that is no larger.
func (z compressor) appendBlock(dst, block []byte) (_ []byte, stored bool) {
	if out := z.encoder.EncodeAll(block, dst); len(out)-len(dst) < len(block) {
		return out, false
	}
	return append(dst, block...), true
}

// metadata is a stream that is compressed in blocks of metadataSize.
type metadata struct {
	z             compressor
	done, pending []byte
}

// ref is where the next byte will lie.
func (m *metadata) ref() ref { return ref(len(m.done))<<16 | ref(len(m.pending)) }

func (m *metadata) write(parts ...[]byte) {
	for _, b := range parts {
		m.pending = append(m.pending, b...)
	}
	for len(m.pending) >= metadataSize {
		m.flush(metadataSize)
	}
}

func (m *metadata) flush(n int) {
	block, stored := m.z.appendBlock(nil, m.pending[:n])
	word := uint16(len(block))
	if stored {
		word |= metadataStored
	}
	m.done, m.pending = append(le.AppendUint16(m.done, word), block...), m.pending[n:]
}

func (m *metadata) finish() []byte {
	if len(m.pending) > 0 {
		m.flush(len(m.pending))
	}
	return m.done
}
