package containerd

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/osimage"
)

func TestPlaceLeavesAWholeBlobOrNone(t *testing.T) {
	root, parts, hex := t.TempDir(), t.TempDir(), strings.Repeat("a", 64)
	blob := filepath.Join(root, "io.containerd.content.v1.content/blobs/sha256", hex)
	layer := osimage.Layer{Digest: "sha256:" + hex, Size: 6}
	for _, text := range []string{"one", "two"} {
		layer.Parts = append(layer.Parts, filepath.Join(parts, text))
		if err := os.WriteFile(filepath.Join(parts, text), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}

	short := layer
	short.Parts = layer.Parts[:1]
	if _, err := place(root, short); err == nil {
		t.Error("a layer that lacks a part was placed")
	}
	if _, err := os.Stat(blob); err == nil {
		t.Fatal("half a layer was left as a blob")
	}

	// The second time the parts are gone, so only the blob can serve.
	for range 2 {
		f, err := place(root, layer)
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(f)
		if f.Close(); err != nil || string(got) != "onetwo" {
			t.Fatalf("read %q: %v", got, err)
		}
		if err := os.RemoveAll(parts); err != nil {
			t.Fatal(err)
		}
	}
}
