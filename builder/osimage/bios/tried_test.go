package bios

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln/test/need"
)

func TestTriedReadsWhatGRUBWrites(t *testing.T) {
	name := filepath.Join(t.TempDir(), TriedFile)
	if err := os.WriteFile(name, Untried(), 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command(need.Tool(t, "grub-editenv"), name, "set", "tried=12").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if text, err := os.ReadFile(name); err != nil || len(text) != sector || Tried(text) != 12 || Tried(Untried()) != 0 {
		t.Errorf("read %d from %q: %v", Tried(text), text, err)
	}
}

func FuzzTried(f *testing.F) {
	f.Add(Untried())
	f.Add([]byte("tried=-1\ntried=99999999999999999999\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if n := Tried(text); n < 0 || n > 999_999_999 {
			t.Errorf("%d is no generation", n)
		}
	})
}
