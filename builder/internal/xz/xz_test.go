package xz

import (
	"bufio"
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	library "github.com/xi2/xz"

	"github.com/kiln/kiln/builder/internal/fixture"
)

// mixed is machine code, noise that is stored as it is, and runs that overlap themselves.
func mixed(t testing.TB, size int) []byte {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	code, err := os.ReadFile(self)
	if err != nil {
		t.Fatal(err)
	}
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	return slices.Concat(noise, code[4096:][:size], bytes.Repeat([]byte("abc"), size), noise[:size/2], code[4099:][:size])
}

func compress(t testing.TB, data []byte, flags string) []byte {
	return fixture.Pipe(t, data, "xz", strings.Fields(flags)...)
}

func expand(stream []byte) (data []byte, err error) {
	err = Read(bufio.NewReader(bytes.NewReader(stream)), 64<<20, func(r io.Reader) error {
		data, err = io.ReadAll(r)
		return err
	})
	return data, err
}

func TestReadsWhatXZWrites(t *testing.T) {
	small, large := mixed(t, 20_000), mixed(t, 150_000)
	for flags, data := range map[string][]byte{
		"-6": large, "-1": nil, "-2": {7},
		"-0 --check=crc32": small, "-0 --check=sha256": small, "-0 --check=none": small,
		"-0 -T2 --block-size=30001":            small,
		"--x86 --lzma2=preset=0":               small,
		"--lzma2=preset=1,lc=0,lp=4,pb=4":      small,
		"--lzma2=preset=1,lc=4,lp=0,pb=0":      small,
		"--lzma2=preset=0,dict=6KiB,lc=1,lp=3": slices.Concat(large, bytes.Repeat(small[20_000:25_001], 900), large),
	} {
		if got, err := expand(compress(t, data, flags)); err != nil || !bytes.Equal(got, data) {
			t.Errorf("xz %s: %d bytes of %d, %v", flags, len(got), len(data), err)
		}
	}
}

func TestJoinedStreams(t *testing.T) {
	one, two := compress(t, []byte("one "), "-0"), compress(t, []byte("two "), "--x86 --lzma2=preset=0")
	if got, err := expand(slices.Concat(one, make([]byte, 8), one, two, one)); err != nil || string(got) != "one one two one " {
		t.Errorf("%q, %v", got, err)
	}
	for _, tail := range []string{"\x00\x00\x00", "rubbish that is no stream"} {
		if _, err := expand(append(slices.Clone(one), tail...)); err == nil {
			t.Errorf("%q may follow a stream", tail)
		}
	}
}

func TestEveryByteIsChecked(t *testing.T) {
	stream := compress(t, mixed(t, 400), "-0 -T2 --block-size=2000")
	random := rand.New(rand.NewPCG(1, 1))
	for i := range stream {
		if _, err := expand(stream[:i]); err == nil {
			t.Errorf("the first %d bytes of %d pass for a stream", i, len(stream))
		}
		altered := slices.Clone(stream)
		altered[i] ^= byte(1 + random.IntN(255))
		got, err := expand(altered)
		if err != nil {
			continue
		}
		// A chunk's first bytes can say the same in two ways.
		if want, _ := expand(stream); !bytes.Equal(got, want) || !passes(altered) {
			t.Errorf("a change to byte %d of %d goes unnoticed", i, len(stream))
		}
	}
}

func passes(stream []byte) bool {
	r, err := library.NewReader(bytes.NewReader(stream), 0)
	if err == nil {
		_, err = io.Copy(io.Discard, r)
	}
	return err == nil
}

func FuzzAgreesWithTheLibrary(f *testing.F) {
	f.Add(compress(f, mixed(f, 100), "-0"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if _, err := expand(stream); err == nil && !passes(stream) {
			t.Error("the library refuses this")
		}
	})
}
