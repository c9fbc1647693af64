package builder

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/dist/output"
	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/component"
	"github.com/kiln/kiln/manifests"
)

func TestOneBuildAtATimeMayChangeTheLock(t *testing.T) {
	c, err := cache.Open(t.TempDir())
	fixture.Must(t, err)
	dir, quiet := t.TempDir(), func(string) {}
	path := filepath.Join(dir, lock.Name)
	o := source.Options{Dir: dir, Cache: c, Self: component.Self{Executable: path}, Progress: source.Progress{Phase: quiet, Note: quiet, Warn: quiet}}
	release, err := c.Lock(t.Context(), path)
	fixture.Must(t, err)
	// Whoever reads this lock stops at once, and says so.
	fixture.Must(t, os.WriteFile(path, []byte("version: 99\n"), 0o644))
	outcomes := func(patience time.Duration) []error {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		_, lockErr := source.Lock(ctx, manifests.Image{}, o, source.LockOptions{Arch: "amd64"})
		ctx, cancel = context.WithTimeout(t.Context(), patience)
		defer cancel()
		_, buildErr := Build(ctx, manifests.Image{}, o, Options{Arch: "amd64", Target: output.Target{Dir: t.TempDir()}})
		return []error{lockErr, buildErr}
	}
	for _, err := range outcomes(200 * time.Millisecond) {
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("while another held the lock: %v", err)
		}
	}
	release()
	for _, err := range outcomes(time.Minute) {
		if err == nil || !strings.Contains(err.Error(), "format 99") {
			t.Errorf("afterwards: %v", err)
		}
	}
}
