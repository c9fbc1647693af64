package cache

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/test/must"
)

var everything = Policy{MaxBytes: -1}

func age(t *testing.T, dir string, by time.Duration) {
	t.Helper()
	for _, e := range must.Get(Survey(dir)) {
		must.Get(0, os.Chtimes(e.path, time.Time{}, time.Now().Add(-by)))
	}
}

func prune(t *testing.T, c *Cache, p Policy) (gone, kept []Entry) {
	t.Helper()
	gone, kept, err := c.Prune(t.Context(), p, func() { t.Error("it waited for nobody") })
	must.Get(0, err)
	return gone, kept
}

func TestPruneKeepsWhatWasUsed(t *testing.T) {
	dir := t.TempDir()
	c := must.Get(Open(dir))
	want := must.Get(step(t.Context(), c))
	idle := must.Get(c.Put(strings.NewReader("idle")))
	age(t, dir, 40*time.Hour)
	must.Get(step(t.Context(), c))

	prune(t, c, Policy{Before: time.Now().Add(-24 * time.Hour), MaxBytes: math.MaxInt64})
	if _, ok := c.Get(idle.SHA256); ok || len(files(c, "blobs")) != 2 || len(files(c, "memos")) != 3 {
		t.Errorf("left are %v and %v", files(c, "blobs"), files(c, "memos"))
	}
	if _, kept := prune(t, c, everything); len(kept) > 0 || must.Get(step(t.Context(), c)) != want {
		t.Errorf("after a whole prune %v is left, or the step differs", kept)
	}
}

func TestPruneToASizeTakesTheOldestFirst(t *testing.T) {
	dir := t.TempDir()
	c := must.Get(Open(dir))
	must.Get(c.Put(strings.NewReader("old")))
	age(t, dir, 2*time.Hour)
	young := must.Get(c.Put(strings.NewReader("young")))
	if gone, _ := prune(t, c, Policy{MaxBytes: 8}); len(gone) > 0 {
		t.Errorf("it all fits, and %v went", gone)
	}
	gone, _ := prune(t, c, Policy{MaxBytes: 7})
	if _, ok := c.Get(young.SHA256); !ok || len(gone) != 1 {
		t.Errorf("%v went", gone)
	}
}

func TestPruneWaitsForBuilds(t *testing.T) {
	dir := t.TempDir()
	building, pruning := must.Get(Open(dir)), must.Get(Open(dir))
	build, end := context.WithCancel(t.Context())
	defer end()
	must.Get(0, building.Hold(build))
	blob := must.Get(building.Put(strings.NewReader("in use")))

	impatient, giveUp := context.WithCancel(t.Context())
	if _, _, err := pruning.Prune(impatient, everything, giveUp); !errors.Is(err, context.Canceled) {
		t.Errorf("beside a build it ended with %v", err)
	}
	must.Get(blob.ReadAll())
	if gone, _, err := pruning.Prune(t.Context(), everything, end); err != nil || len(gone) != 1 {
		t.Errorf("after the build %v went: %v", gone, err)
	}
}

func TestBuildsWaitForAPrune(t *testing.T) {
	c := must.Get(Open(t.TempDir()))
	pruning := c.useLock()
	must.Get(0, pruning.Lock())
	defer pruning.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := c.Hold(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestPruneLeavesWhatIsNotTheCaches(t *testing.T) {
	dir, elsewhere := t.TempDir(), t.TempDir()
	c := must.Get(Open(dir))
	write := func(path ...string) string {
		name := filepath.Join(path...)
		must.Get(0, errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte("x"), 0o644)))
		return name
	}
	theirs := []string{write(dir, "notes"), write(dir, "go", "src", "main.go"), write(dir, "v2", "blobs", "a"), write(elsewhere, "a")}
	must.Get(0, os.Symlink(elsewhere, filepath.Join(dir, "v1", "tmp", "link")))
	theirs = append(theirs, write(dir, "go", "gopath", "src", "main.go"))
	write(dir, "v1", "go", "gocache", "a")
	write(dir, "lab-bytecode", "usr", "a.pyc")
	write(dir, "v1", "ci", "v1.2.3", "kiln")

	if gone, _ := prune(t, c, everything); len(gone) != 4 || len(must.Get(Survey(dir))) > 0 {
		t.Errorf("%v went, and %v is left", gone, must.Get(Survey(dir)))
	}
	for _, name := range theirs {
		must.Get(os.Stat(name))
	}
}

func TestALinkedFolderIsNeitherSweptNorPruned(t *testing.T) {
	dir, scratch := t.TempDir(), t.TempDir()
	theirs := filepath.Join(scratch, "theirs")
	must.Get(0, errors.Join(os.WriteFile(theirs, nil, 0o644), os.Chtimes(theirs, time.Time{}, time.Now().Add(-72*time.Hour))))
	must.Get(0, errors.Join(os.Mkdir(filepath.Join(dir, "v1"), 0o755), os.Symlink(scratch, filepath.Join(dir, "v1", "tmp"))))
	prune(t, must.Get(Open(dir)), everything)
	must.Get(os.Stat(theirs))
}

func TestTheSweepSparesABuildThatSlept(t *testing.T) {
	dir := t.TempDir()
	c := must.Get(Open(dir))
	building := c.useLock()
	must.Get(0, building.RLock())
	work := must.Get(c.TempDir())
	age(t, dir, 72*time.Hour)
	must.Get(Open(dir))
	must.Get(os.Stat(work))

	must.Get(0, building.Close())
	must.Get(Open(dir))
	if _, err := os.Stat(work); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("after the build its work is not swept: %v", err)
	}
	prune(t, c, everything)
}
