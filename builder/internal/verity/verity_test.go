package verity_test

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/internal/verity"
	"github.com/kiln/kiln/builder/osimage"
)

func TestVeritysetupWritesTheSameBytes(t *testing.T) {
	// Each side of the points where the tree gains a level.
	for _, blocks := range []int{1, 2, 128, 129, 128*128 + 1} {
		data := fixture.Noise(blocks * osimage.BlockSize)
		root, tree, err := verity.Hash(t.Context(), fixture.Section(data))
		fixture.Must(t, err)
		name, theirs := fixture.File(t, data), filepath.Join(t.TempDir(), "tree")
		out := fixture.Run(t, "veritysetup", "format", "--salt=-", "--uuid="+root.Derive("verity").String(), name, theirs)
		if !strings.Contains(out, root.String()) || !bytes.Equal(fixture.Read(t, theirs), tree) {
			t.Errorf("%d blocks: ours has the root %s, and veritysetup says\n%s", blocks, root, out)
		}
		fixture.Run(t, "veritysetup", "verify", name, fixture.File(t, tree), root.String())
	}
}

func TestPartialBlocksAreRefused(t *testing.T) {
	for _, size := range []int{0, osimage.BlockSize + 1} {
		if _, _, err := verity.Hash(t.Context(), fixture.Section(make([]byte, size))); err == nil {
			t.Errorf("%d bytes were hashed", size)
		}
	}
}
