package compat

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

var toRecord = flag.String("record", "", "fill this `folder` of testdata, which has only a project")

// then is the time of every fixture and of every test, so that the calendar changes nothing.
var then = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)

// release is one folder of testdata.
type release struct {
	*testing.T
	dir       string
	recording bool
}

// eachRelease runs a test that, when recording, also writes what it expects.
func eachRelease(t *testing.T, test func(release)) {
	t.Parallel()
	projects := must(filepath.Glob("testdata/*/project"))
	if len(projects) == 0 {
		t.Fatal("there are no fixtures")
	}
	for _, project := range projects {
		dir := filepath.Dir(project)
		t.Run(filepath.Base(dir), func(t *testing.T) { test(release{T: t, dir: dir}) })
	}
}

func TestRecord(t *testing.T) {
	if *toRecord == "" {
		t.Skip("only with -record")
	}
	r := release{t, filepath.Join("testdata", *toRecord), true}
	if len(must(os.ReadDir(r.dir))) != 1 {
		t.Fatalf("%s must hold a project and nothing else; a release's fixtures are written once", r.dir)
	}
	for _, step := range []func(release){
		recordChart, recordLocks, recordBundle, recordCluster, recordRollouts,
		checkManifest, checkBundle, checkUserData, checkStore, checkBackup, checkSeed,
		checkApplying, checkUpgrading, checkUpgradeBackup,
	} {
		step(r)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (r release) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r release) path(name string) string { return filepath.Join(r.dir, name) }
func (r release) read(name string) []byte { return must(os.ReadFile(r.path(name))) }

func (r release) write(name string, data []byte) { r.check(os.WriteFile(r.path(name), data, 0o644)) }

func save[T any](r release, name string, value T) {
	r.write(name, append(must(json.MarshalIndent(value, "", " ")), '\n'))
}

func load[T any](r release, name string) (value T) {
	r.check(json.Unmarshal(r.read(name), &value))
	return value
}

// expect wants all that the release itself made of a fixture.
func expect[T any](r release, name string, got T) {
	r.Helper()
	if r.recording {
		save(r, name, got)
	}
	Holds(r, name, r.read(name), got)
}

func TestEveryLossIsFound(t *testing.T) {
	stored := map[string]any{"same": "a", "gone": false, "changed": "a", "shorter": []any{"a"}, "deep": []any{map[string]any{"key": "a"}}}
	got := map[string]any{"same": "a", "new": "a", "changed": []any{}, "shorter": []any{}, "deep": []any{map[string]any{"key": "b"}}}
	want := []string{".changed was a and is []", ".deep[0].key was a and is b", ".gone was false and is <nil>", ".shorter was [a] and is []"}
	if found := losses("", stored, got); !slices.Equal(found, want) {
		t.Errorf("found %q", found)
	}
}
