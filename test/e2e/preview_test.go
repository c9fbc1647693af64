//go:build e2e

package e2e

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/test/harness"
)

func TestADryRunSaysWhatAnUpdateDoes(t *testing.T) {
	builds.Enter(t)
	p := harness.New(t, "apiVersion: kiln/v1\nname: preview\n")
	p.Run("lock", "--update")
	old, err := lock.Read(p.Path(lock.Name))
	harness.Must(t, err)
	packages := old.Packages["amd64"]
	fixed := &packages[slices.IndexFunc(packages, func(p lock.Package) bool { return p.Archive == "debian-security" })]
	plain := &packages[slices.IndexFunc(packages, func(p lock.Package) bool { return p.Name == "base-files" })]
	want := []lock.Change{{Kind: "toolchain", Name: "kubernetes", From: "go1.26.0", To: old.Components["kubernetes"].Go.Toolchain}}
	old.Components["kubernetes"].Go.Toolchain = want[0].From
	for _, pin := range []*lock.Package{plain, fixed} {
		want = append(want, lock.Change{Kind: "package", Name: pin.Name, Arch: "amd64", From: pin.Version + "~old", To: pin.Version, Security: pin == fixed})
		pin.Version, pin.SHA256 = pin.Version+"~old", lock.Digest{1}
	}
	slices.SortFunc(want[1:], func(a, b lock.Change) int { return strings.Compare(a.Name, b.Name) })
	harness.Must(t, old.Write(p.Path(lock.Name)))
	before := harness.SHA256(t, p.Path(lock.Name))

	if got := harness.Decode[[]lock.Change](t, p.Run("lock", "--update", "--dry-run", "--json")); !slices.Equal(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	// With a chart that was never rendered, and a program that is in no cache.
	harness.Must(t, errors.Join(os.MkdirAll(p.Path("app", "chart"), 0o755),
		os.WriteFile(p.Path("app", "addon.yaml"), []byte("apiVersion: kiln/v1\nchart: ./chart\n"), 0o644),
		os.WriteFile(p.Path("app", "chart", "Chart.yaml"), []byte("apiVersion: v2\nname: app\nversion: 1.0.0\n"), 0o644)))
	r := p.Try("lock", "--update", "--dry-run", "--set", "image.addons=[./app]", "--set", "image.components.cni-plugins.version=1.9.0")
	if r.Err != nil || strings.Count(r.Stdout, "\n") != 4 || !strings.Contains(r.Stdout, " (security)\n") || !strings.Contains(r.Stdout, "-> 1.9.0 (go)") ||
		strings.Contains(r.Stderr, "Compiling") || !strings.Contains(r.Stderr, "would be rendered") || !strings.Contains(r.Stderr, "4 of the pins would change, 1 for security") {
		t.Errorf("%v\n%s%s", r.Err, r.Stdout, r.Stderr)
	}
	if _, err := os.Stat(p.Path("app", "rendered.yaml")); err == nil || harness.SHA256(t, p.Path(lock.Name)) != before {
		t.Error("a dry run wrote into the project")
	}
	if got := harness.Decode[[]lock.Change](t, p.Run("lock", "--update", "--json")); !slices.Equal(got, want) {
		t.Errorf("the update itself: got %+v\nwant %+v", got, want)
	}
}
