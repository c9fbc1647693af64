package harness

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/kiln/kiln/test/need"
)

// LastRelease is the commit that users run, and upgrade from.
const LastRelease = "504f591"

var buildRelease = sync.OnceValues(func() (string, error) {
	root, err := build()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(shared, LastRelease)
	const script = `mkdir "$2" && git archive -o "$2/source.tar" "$1" && cd "$2" && tar -xf source.tar && make build`
	cmd := exec.Command("sh", "-c", script, "sh", LastRelease, dir)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s, which needs the whole git history: %w\n%s", LastRelease, err, out)
	}
	return filepath.Join(dir, "bin", "kiln"), nil
})

// Released builds the last release from git history, and returns the path of its kiln. Its kiln-boot lies beside that.
func Released(t testing.TB) string {
	t.Helper()
	need.Tool(t, "git")
	kiln, err := buildRelease()
	Must(t, err)
	return kiln
}
