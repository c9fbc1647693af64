//go:build e2e

package e2e

import (
	"os"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/test/harness"
)

func machinesMirror(t *testing.T) debian.Mirror {
	t.Helper()
	mirror, err := debian.ChooseMirror(debian.MirrorChoice{Getenv: os.Getenv, Host: os.DirFS("/")})
	harness.Must(t, err)
	return mirror
}

func machinesArchive(t *testing.T, arch string) *debian.Archive {
	t.Helper()
	c, err := cache.Open(machinesCache(t))
	harness.Must(t, err)
	return &debian.Archive{Download: &download.Client{Cache: c}, Mirror: machinesMirror(t), Arch: arch, Now: time.Now()}
}
