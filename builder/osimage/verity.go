package osimage

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// HashBlocks returns the digests of whole blocks, joined.
func HashBlocks(blocks []byte) []byte {
	sums := make([]byte, 0, len(blocks)/BlockSize*sha256.Size)
	for b := range slices.Chunk(blocks, BlockSize) {
		sum := sha256.Sum256(b)
		sums = append(sums, sum[:]...)
	}
	return sums
}

// HashTree takes the digests of all a root's blocks. It returns the root hash and
// the content of the verity partition: a superblock, then the tree from the top down.
func HashTree(level []byte) (RootHash, []byte) {
	blocks := len(level) / sha256.Size
	var levels [][]byte
	for len(level) > sha256.Size {
		level = append(level, make([]byte, -len(level)&(BlockSize-1))...)
		levels = append(levels, level)
		level = HashBlocks(level)
	}
	root := RootHash(level)
	levels = append(levels, superblock(root, blocks))
	slices.Reverse(levels)
	return root, slices.Concat(levels...)
}

// HashRoot is HashTree for a root that it reads, on one core.
func HashRoot(ctx context.Context, root *io.SectionReader) (RootHash, []byte, error) {
	if root.Size() == 0 || root.Size()%BlockSize != 0 {
		return RootHash{}, nil, fmt.Errorf("the root's %d bytes are not a whole number of %d-byte blocks", root.Size(), BlockSize)
	}
	var sums []byte
	for at, buf := int64(0), make([]byte, MiB); at < root.Size() && ctx.Err() == nil; at += MiB {
		part := buf[:min(MiB, root.Size()-at)]
		if n, err := root.ReadAt(part, at); n < len(part) {
			return RootHash{}, nil, fmt.Errorf("hashing the root: %w", err)
		}
		sums = append(sums, HashBlocks(part)...)
	}
	if err := ctx.Err(); err != nil {
		return RootHash{}, nil, err
	}
	hash, tree := HashTree(sums)
	return hash, tree, nil
}

func superblock(root RootHash, blocks int) []byte {
	b, le, uuid := make([]byte, BlockSize), binary.LittleEndian, root.Derive("verity")
	copy(b, "verity")
	le.PutUint32(b[8:], 1)  // The superblock's version.
	le.PutUint32(b[12:], 1) // The tree's version.
	copy(b[16:], uuid[:])
	copy(b[32:], "sha256")
	le.PutUint32(b[64:], BlockSize)
	le.PutUint32(b[68:], BlockSize)
	le.PutUint64(b[72:], uint64(blocks))
	return b
}
