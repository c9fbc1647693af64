package builder

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/component"
	"github.com/kiln/kiln/manifests"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOneBuildAtATimeMayChangeTheLock(t *testing.T) {
	c, err := cache.Open(t.TempDir())
	must(t, err)
	dir, quiet := t.TempDir(), func(string) {}
	path := filepath.Join(dir, lock.Name)
	o := Options{Dir: dir, Arch: "amd64", Cache: c, Self: component.Self{Executable: path}, Progress: Progress{quiet, quiet, quiet}}
	_, release, err := takeLock(t.Context(), o)
	must(t, err)
	// Whoever reads this lock stops at once, and says so.
	must(t, os.WriteFile(path, []byte("version: 99\n"), 0o644))
	outcomes := func(patience time.Duration) []error {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		_, lockErr := Lock(ctx, manifests.Image{}, o, false)
		ctx, cancel = context.WithTimeout(t.Context(), patience)
		defer cancel()
		_, buildErr := Build(ctx, manifests.Image{}, o, Target{Dir: t.TempDir()})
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

func TestADiskOfAnEarlierBuildGetsAWarning(t *testing.T) {
	target := Target{Dir: t.TempDir(), Name: "demo"}
	for _, name := range []string{"demo.raw", "demo.qcow2", "other.vhd"} {
		must(t, os.WriteFile(filepath.Join(target.Dir, name), nil, 0o644))
	}
	var warnings []string
	s := sources{Options: Options{Progress: Progress{Warn: func(text string) { warnings = append(warnings, text) }}}}
	s.Progress.report(record{Files: map[string]written{"demo.raw": {Size: 1}}}, target, false)
	if len(warnings) != 1 || !strings.Contains(warnings[0], "demo.qcow2") {
		t.Errorf("the warnings are %q", warnings)
	}
}
