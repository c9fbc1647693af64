package source

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/builder/source/download"
)

func TestArchitecturesThatShareACacheGetTheirOwnTools(t *testing.T) {
	c, err := cache.Open(t.TempDir())
	fixture.Must(t, err)
	for _, arch := range []string{"amd64", "arm64"} {
		dir := filepath.Join(t.TempDir(), "tool")
		fixture.Must(t, os.CopyFS(dir, fstest.MapFS{
			"DEBIAN/control": {Data: []byte("Package: tool\nVersion: 1\nArchitecture: " + arch + "\n")},
			"usr/bin/tool":   {Data: []byte(arch)},
		}))
		fixture.Run(t, "dpkg-deb", "--root-owner-group", "--nocheck", "--build", dir, dir+".deb")
		deb, err := c.Put(bytes.NewReader(fixture.Read(t, dir+".deb")))
		fixture.Must(t, err)
		pin := lock.Package{Name: "tool", Version: "1", Arch: arch, Archive: "debian", Path: "pool/tool.deb", Size: deb.Size, SHA256: deb.SHA256}

		archive := &debian.Archive{Arch: arch, Download: &download.Client{Cache: c}, Progress: func(string) {}}
		tools, err := fetchTools(t.Context(), archive, lock.Digest{}, []lock.Package{pin}, debian.Request{Packages: []string{"tool"}})
		fixture.Must(t, err)
		program, _ := tools.Layer.Get("/usr/bin/tool")
		if got, err := program.Content.ReadAll(); string(got) != arch {
			t.Errorf("the image for %s has the program for %s (%v)", arch, got, err)
		}
	}
}
