package networkd

import (
	"io"
	"os"
	"path/filepath"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/manifests"
)

// write makes these the only files of Kiln's in dir, and reports whether that changed any.
func write(dir string, interfaces map[string]manifests.Interface) (changed bool, err error) {
	wanted := files(interfaces)
	old, err := filepath.Glob(filepath.Join(dir, prefix+"*"))
	if err != nil {
		return false, err
	}
	for _, path := range old {
		if wanted[filepath.Base(path)] == nil {
			if err := os.Remove(path); err != nil {
				return changed, err
			}
			changed = true
		}
	}
	for name, sections := range wanted {
		differs, err := writeUnit(filepath.Join(dir, name), sections...)
		if changed = changed || differs; err != nil {
			return changed, err
		}
	}
	return changed, nil
}

func writeUnit(path string, sections ...*unit.UnitSection) (changed bool, err error) {
	text, err := io.ReadAll(unit.SerializeSections(sections))
	if err != nil {
		return false, err
	}
	return host.WriteFile(path, text, 0o644)
}
