package builder

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/debian"
)

func TestLockedPackagesCountAsUsed(t *testing.T) {
	dir := t.TempDir()
	c, err := cache.Open(dir)
	must(t, err)
	deb, err := c.Put(strings.NewReader("a package"))
	must(t, err)
	pin := debian.Package{SHA256: deb.SHA256}
	must(t, os.Chtimes(filepath.Join(dir, "v1", "blobs", pin.SHA256.Hex()), time.Time{}, time.Now().AddDate(0, 0, -40)))

	var s sources
	s.Cache = c
	s.keepPackages([]debian.Package{pin})
	entries, err := cache.Survey(dir)
	must(t, err)
	if len(entries) != 1 || time.Since(entries[0].Used) > 24*time.Hour {
		t.Errorf("the cache holds %v", entries)
	}
}
