//go:build e2e || vm

package e2e

import (
	"os"
	"testing"

	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/harness"
)

const plainManifest = "apiVersion: kiln/v1\nname: demo\n"

// built is a project whose image is up to date.
func built(t *testing.T) *harness.Project {
	t.Helper()
	p := harness.New(t, plainManifest)
	p.Run("build")
	return p
}

func fileText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	harness.Must(t, err)
	return string(data)
}

func bytesOf(t *testing.T, e tree.Entry) []byte {
	t.Helper()
	b, err := e.Content.ReadAll()
	harness.Must(t, err)
	return b
}
