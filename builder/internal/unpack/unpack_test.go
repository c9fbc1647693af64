package unpack

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"strings"
	"testing"

	"github.com/xi2/xz"

	"github.com/kiln/kiln/builder/internal/fixture"
)

const text = "some text\n"

func compressed(t *testing.T, tool string, args ...string) []byte {
	t.Helper()
	return fixture.Pipe(t, []byte(text), tool, args...)
}

func read(packed []byte) (string, error) {
	var got strings.Builder
	err := Stream(bytes.NewReader(packed), func(r io.Reader) error {
		_, err := io.Copy(&got, r)
		return err
	})
	return got.String(), err
}

func TestStreamReadsWhatTheToolsWrite(t *testing.T) {
	for _, tool := range []string{"cat", "gzip", "zstd", "xz"} {
		packed := compressed(t, tool)
		if got, err := read(packed); got != text || err != nil {
			t.Errorf("%s: %q, %v", tool, got, err)
		}
		if _, err := read(packed[:len(packed)-3]); err == nil && tool != "cat" {
			t.Errorf("%s: a cut stream passed", tool)
		}
	}
}

func TestStreamRefusesAHugeWindow(t *testing.T) {
	packed := compressed(t, "xz", "--threads=1")
	// The block's header has 12 bytes: the fifth sizes the dictionary, and the last four are its CRC.
	header := packed[12:24]
	header[4] = 39
	binary.LittleEndian.PutUint32(header[8:], crc32.ChecksumIEEE(header[:8]))
	if _, err := read(packed); !errors.Is(err, xz.ErrMemlimit) {
		t.Errorf("a dictionary of 3 GiB gave %v", err)
	}
}
