package source

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
)

func TestLockedPackagesCountAsUsed(t *testing.T) {
	dir := t.TempDir()
	c, err := cache.Open(dir)
	fixture.Must(t, err)
	deb, err := c.Put(strings.NewReader("a package"))
	fixture.Must(t, err)
	pin := lock.Package{SHA256: deb.SHA256}
	fixture.Must(t, os.Chtimes(filepath.Join(dir, "v1", "blobs", pin.SHA256.Hex()), time.Time{}, time.Now().AddDate(0, 0, -40)))

	keepPackages(c, []lock.Package{pin})
	entries, err := cache.Survey(dir)
	fixture.Must(t, err)
	if len(entries) != 1 || time.Since(entries[0].Used) > 24*time.Hour {
		t.Errorf("the cache holds %v", entries)
	}
}
