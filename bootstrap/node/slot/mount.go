package slot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const mountsDir = "/run/kiln-idle"

// Mount makes the idle slot's root readable in a folder of its own.
func (m *Machine) Mount() (dir string, unmount func() error, err error) {
	err = m.with(false, func(v view) error {
		if v.Idle == "" {
			return errors.New("it holds no image")
		}
		if err := os.MkdirAll(mountsDir, 0o755); err != nil {
			return err
		}
		if dir, err = os.MkdirTemp(mountsDir, ""); err != nil {
			return err
		}
		if err := v.mount(v.idleKernel.name, dir); err != nil {
			return errors.Join(err, os.Remove(dir))
		}
		return nil
	})
	if err != nil {
		return "", nil, fmt.Errorf("mounting the idle slot: %w", err)
	}
	return dir, func() error { return detach(dir) }, nil
}

func detach(dir string) error {
	_ = unix.Unmount(dir, unix.MNT_DETACH) // If it is still mounted, it cannot be removed.
	if err := os.Remove(dir); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// detachAll also finds the mounts of an agent that has crashed.
func detachAll() error {
	dirs, err := filepath.Glob(mountsDir + "/*")
	for _, dir := range dirs {
		err = errors.Join(err, detach(dir))
	}
	return err
}
