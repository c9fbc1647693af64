package lock

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/manifests"
)

// sample is a lock of format 1. Every later release must read it.
func sample(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile("testdata/format1.lock")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func read(t *testing.T, text string) (File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), Name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return Read(path)
}

func TestALockIsWrittenAsItWasRead(t *testing.T) {
	text := sample(t)
	for _, variant := range []string{text, strings.ReplaceAll(text, "\n", "\r\n"), "\ufeff" + text} {
		f, err := read(t, variant)
		if err != nil {
			t.Fatal(err)
		}
		if written, _ := f.Encode(); string(written) != text {
			t.Errorf("it was written as\n%s", written)
		}
	}
}

func TestVersionsThatLookLikeOtherYAML(t *testing.T) {
	f, _ := read(t, sample(t))
	for _, version := range []string{"1.10", "20250419", "1e3", "0x1f", "1:2", "010", "1_000", "2025-01-02", "1.0~rc1", "0o7", "12e03", "1.", "00.10"} {
		f.Packages["amd64"][0].Version = version
		text, _ := f.Encode()
		if back, err := read(t, string(text)); err != nil || !reflect.DeepEqual(back, f) {
			t.Errorf("%s came back as %+v, %v", version, back.Packages, err)
		}
	}
}

func TestBadLocks(t *testing.T) {
	good := sample(t)
	for name, c := range map[string]struct{ text, want string }{
		"empty":        {"", "no version"},
		"newer":        {"version: 99\nnew: [1]\n", "upgrade Kiln"},
		"one id twice": {good + "accounts: {users: {a: 949, b: 949}}\n", "a and b both have the id 949"},
		"root's id":    {good + "accounts: {groups: {a: 0}}\n", "an id from 1"},
		"unknown key":  {good + "extra: 1\n", `"extra"`},
		"merge marker": {strings.Replace(good, "components:", "<<<<<<< HEAD\ncomponents:", 1), "version control"},
		"short digest": {strings.Replace(good, "sha256:11", "sha256:", 1), "not a SHA-256"},
		"architecture": {strings.Replace(good, "packages:\n  amd64", "packages:\n  vax", 1), "vax"},
		"key twice":    {good + "kiln: other\n", "already defined"},
		"aliases":      {"version: 1\na: &a [x]\nb: [*a, *a]\n", "line 3"},
		"nesting":      {"version: 1\na: " + strings.Repeat("[", 1<<20), "depth"},
		"dashes":       {"version: 1\na:\n" + strings.Repeat("- ", 1<<20), "depth"},
		"size":         {good + strings.Repeat("#", maxSize), "at most"},
	} {
		if _, err := read(t, c.text); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestDiff(t *testing.T) {
	text := sample(t)
	before, _ := read(t, text)
	for _, c := range []struct {
		edits []string
		want  []string
	}{
		{nil, nil},
		{[]string{"version: 1.9.1", "version: 1.9.2", "sha256:11", "sha256:ff"}, []string{"moved component cni-plugins 1.9.1 (go) -> 1.9.2 (go)"}},
		{[]string{"sha256:11", "sha256:ff", "go1.26.8", "go1.26.9"}, []string{
			"moved toolchain cni-plugins go1.26.8 -> go1.26.9", "moved program bridge (amd64) sha256:111111111111 -> sha256:ff1111111111",
		}},
		{[]string{"\npackages:", "\naccounts: {users: {web: 949}}\npackages:"}, []string{"added user web 949"}},
		{[]string{"name: bash", "name: dash"}, []string{"dropped package bash (amd64) 5.2-2", "added package dash (amd64) 5.2-2"}},
		{[]string{"sha256:44", "sha256:ff"}, []string{"moved package bash (amd64) sha256:444444444444 -> sha256:ff4444444444"}},
	} {
		after, err := read(t, strings.NewReplacer(c.edits...).Replace(text))
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, change := range Diff(before, after) {
			got = append(got, fmt.Sprint(change))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%q: got %q", c.edits, got)
		}
	}
}
