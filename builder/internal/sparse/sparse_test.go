package sparse

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"
)

func TestAnImageReadsLikeItsBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		want := make([]byte, 1+random.IntN(500))
		im := Image{Size: int64(len(want))}
		for end := len(want); end > 0; end -= random.IntN(90) {
			part := bytes.Repeat([]byte{byte(random.IntN(3))}, random.IntN(min(end, 40)+1))
			end -= len(part)
			copy(want[end:], part)
			im.PutBytes(int64(end), part)
		}
		var joined []byte
		err := im.Compress(t.Context(), 16, bytes.Clone, func(b Block) error {
			if b.Offset != int64(len(joined)) || !bytes.Equal(b.Raw, b.Packed) || b.Zero != bytes.Equal(b.Raw, make([]byte, 16)) {
				t.Errorf("%+v", b)
			}
			joined = append(joined, b.Raw...)
			return nil
		})
		if err != nil || !bytes.Equal(joined, want) {
			t.Fatalf("the blocks differ (%v)", err)
		}
		lazy := FromBlocks(im.Size, 16, func(i int64, block []byte) error {
			copy(block, want[i*16:])
			return nil
		})
		if err := errors.Join(iotest.TestReader(io.NewSectionReader(im, 0, im.Size), want), iotest.TestReader(lazy, want)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAShortSourceIsAnError(t *testing.T) {
	im := Image{Size: 100}
	im.Put(10, io.NewSectionReader(bytes.NewReader([]byte("short")), 0, 50))
	if err := im.Compress(t.Context(), 16, bytes.Clone, func(Block) error { return nil }); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
}
