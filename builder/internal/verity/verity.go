// Package verity computes dm-verity hash trees.
package verity

import (
	"context"
	"fmt"
	"io"

	"github.com/kiln/kiln/builder/internal/ordered"
	"github.com/kiln/kiln/builder/osimage"
)

const (
	block = osimage.BlockSize
	batch = 64 * block
)

// Hash returns the root hash of data, a whole number of blocks, and the content
// of its hash partition: a superblock, then the tree from the top down.
//
// There is no salt: it would have to be fixed for builds to repeat, and then it
// would protect nothing.
func Hash(ctx context.Context, data *io.SectionReader) (osimage.RootHash, []byte, error) {
	if data.Size() == 0 || data.Size()%block != 0 {
		return osimage.RootHash{}, nil, fmt.Errorf("the root's %d bytes are not a whole number of %d-byte blocks", data.Size(), block)
	}
	// Reused, since fresh buffers would cost more than the hashing.
	buffers := make(chan []byte, ordered.Workers())
	for range cap(buffers) {
		buffers <- make([]byte, batch)
	}
	var level []byte
	err := ordered.Map(ctx, ordered.Steps(data.Size(), batch), func(at int64) ([]byte, error) {
		buf := <-buffers
		defer func() { buffers <- buf }()
		part := buf[:min(batch, data.Size()-at)]
		if n, err := data.ReadAt(part, at); n < len(part) {
			return nil, fmt.Errorf("hashing the root: %w", err)
		}
		return osimage.HashBlocks(part), nil
	}, func(sums []byte) error {
		level = append(level, sums...)
		return nil
	})
	if err != nil {
		return osimage.RootHash{}, nil, err
	}
	root, tree := osimage.HashTree(level)
	return root, tree, nil
}
