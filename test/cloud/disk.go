package cloud

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

// volume has a reference tool unpack an image, as the platform's import does, and enlarges it. The tool must write disk.raw.
func volume(t *testing.T, bus qemu.Bus, tool string, args ...string) qemu.Drive {
	dir := t.TempDir()
	run(t, dir, tool, args...)
	path := filepath.Join(dir, "disk.raw")
	harness.Must(t, os.Truncate(path, 20<<30))
	return qemu.Drive{Path: path, Bus: bus}
}

func converted(t *testing.T, bus qemu.Bus, format, image string) qemu.Drive {
	return volume(t, bus, "qemu-img", "convert", "-f", format, "-O", "raw", image, "disk.raw")
}

func cd(t *testing.T, label string, content files) qemu.Drive {
	dir := t.TempDir()
	for name, text := range content {
		path := filepath.Join(dir, "files", name)
		harness.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		harness.Must(t, os.WriteFile(path, []byte(text), 0o600))
	}
	run(t, dir, "xorriso", "-as", "mkisofs", "-R", "-J", "-V", label, "-o", "cd.iso", "files")
	return qemu.Drive{Path: filepath.Join(dir, "cd.iso"), Bus: qemu.CDROM}
}

func run(t *testing.T, dir, tool string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), need.Tool(t, tool), args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}
