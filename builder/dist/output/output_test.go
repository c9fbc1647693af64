package output

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/internal/fixture"
)

func TestHolesCountInAChecksum(t *testing.T) {
	const size = 3<<20 + 17
	for _, places := range [][]int64{nil, {0}, {size - 4}, {5000, 1<<20 - 2, 2 << 20}} {
		f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		if err := f.Truncate(size); err != nil {
			t.Fatal(err)
		}
		want := make([]byte, size)
		for _, at := range places {
			copy(want[at:], "data")
			if _, err := f.WriteAt([]byte("data"), at); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := measure(f); err != nil || got.SHA256 != sha256.Sum256(want) || got.Size != size {
			t.Errorf("with data at %d: %+v, %v", places, got, err)
		}
	}
}

func TestADiskOfAnEarlierBuildGetsAWarning(t *testing.T) {
	target := Target{Dir: t.TempDir(), Name: "demo"}
	for _, name := range []string{"demo.raw", "demo.qcow2", "other.vhd"} {
		fixture.Must(t, os.WriteFile(filepath.Join(target.Dir, name), nil, 0o644))
	}
	var warnings []string
	Record{Files: Files{"demo.raw": {Size: 1}}}.Report(target, false, func(text string) { warnings = append(warnings, text) })
	if len(warnings) != 1 || !strings.Contains(warnings[0], "demo.qcow2") {
		t.Errorf("the warnings are %q", warnings)
	}
}
