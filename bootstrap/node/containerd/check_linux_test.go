package containerd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/osimage"
)

func TestALayerWithAChangedPartIsRefused(t *testing.T) {
	dir := t.TempDir()
	// printf abc | sha256sum
	layer := osimage.Layer{Digest: "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", Size: 3}
	for _, text := range []string{"ab", "c", "d"} {
		if err := os.WriteFile(filepath.Join(dir, text), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	layer.Parts = []string{filepath.Join(dir, "ab"), filepath.Join(dir, "c")}
	if err := checkLayer(layer); err != nil {
		t.Error(err)
	}
	layer.Parts[1] = filepath.Join(dir, "d")
	if err := checkLayer(layer); err == nil || !strings.Contains(err.Error(), layer.Digest+" is damaged") {
		t.Errorf("got %v", err)
	}
}
