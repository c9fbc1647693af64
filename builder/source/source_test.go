package source

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
)

func TestMuchDamageIsMendedInThreeRuns(t *testing.T) {
	dir := t.TempDir()
	c, err := cache.Open(dir)
	fixture.Must(t, err)
	var digests []lock.Digest
	for i := range 10 {
		content, err := c.Put(strings.NewReader(fmt.Sprint("entry ", i)))
		fixture.Must(t, err)
		digests = append(digests, content.SHA256)
		blob := filepath.Join(dir, "v1", "blobs", digests[i].Hex())
		fixture.Must(t, os.WriteFile(blob, []byte("damaged"), 0o644))
	}
	runs, quiet := 0, func(string) {}
	fixture.Must(t, Mend(t.Context(), c, Progress{Phase: quiet, Note: quiet, Warn: quiet}, func() error {
		runs++
		for _, d := range digests {
			if content, ok := c.Get(d); ok {
				if _, err := content.ReadAll(); err != nil {
					return err
				}
			}
		}
		return nil
	}))
	if runs != 3 {
		t.Errorf("it took %d runs", runs)
	}
}
