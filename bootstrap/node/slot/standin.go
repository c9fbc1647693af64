package slot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/builder/osimage"
)

// Where a node of the container lab has what stands in for its disk.
const (
	// StandInDir has a file for each partition of the slots a and b, and a folder for the ESP.
	StandInDir = "/run/kiln-lab/slots"
	// StandInRoot is the lab's own image, to which slot a links at first.
	StandInRoot = "/run/kiln-lab/root.squashfs"
)

// standIn is a medium in a folder. SLOT.label holds what the slot's kernel command line would.
type standIn struct {
	dir        string
	own, other string
	slots      map[string]slot
	files      []*os.File
}

func labelOf(dir, name string) (osimage.Boot, error) {
	text, err := os.ReadFile(filepath.Join(dir, name+".label"))
	if err != nil {
		return osimage.Boot{}, err
	}
	return osimage.ParseCmdline(string(text))
}

func writeLabel(dir, name string, boot osimage.Boot) error {
	return os.WriteFile(filepath.Join(dir, name+".label"), []byte(boot.Cmdline("")), 0o644)
}

// BootStandIn does for a container what systemd-boot does for a machine: it chooses an image, and
// counts the try. A new folder starts with the image first. root is empty for that image, else the file to mount.
func BootStandIn(dir string, first osimage.Boot) (chosen osimage.Entry, root string, err error) {
	esp := plainFolder(filepath.Join(dir, "esp"))
	if len(esp.Names()) == 0 {
		entry := osimage.Entry{Generation: 1, Root: first.RootHash.Prefix(), Standing: osimage.Kept}
		if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(string(esp), 0o755), os.Symlink(StandInRoot, filepath.Join(dir, "a.root")),
			writeLabel(dir, "a", first), esp.Add(entry.String(), nil)); err != nil {
			return chosen, "", err
		}
	}
	k, err := choose(esp)
	if err != nil {
		return chosen, "", err
	}
	for _, name := range []string{"a", "b"} {
		if boot, err := labelOf(dir, name); err == nil && boot.RootHash.Prefix() == k.Root {
			if boot.RootHash != first.RootHash {
				root = filepath.Join(dir, name+".root")
			}
			return k.Entry, root, os.WriteFile(filepath.Join(dir, "running"), []byte(name), 0o644)
		}
	}
	return chosen, "", fmt.Errorf("no slot in %s holds the root of %s", dir, k.name)
}

func choose(esp folder) (kernel, error) {
	all := kernelsIn(esp)
	i := slices.IndexFunc(all, func(k kernel) bool { return k.Standing == osimage.Armed || k.Standing == osimage.Kept })
	if i < 0 {
		return kernel{}, errors.New("no kernel image may boot")
	}
	k := all[i]
	if k.Standing == osimage.Kept {
		return k, nil
	}
	k.Standing = osimage.Tried
	return k, esp.Rename(k.name, k.String())
}

func openStandIn(dir string) (*Machine, error) {
	own, err := os.ReadFile(filepath.Join(dir, "running"))
	if err != nil {
		return nil, err
	}
	boot, err := labelOf(dir, string(own))
	return newMachine(boot, func(bool) (medium, error) {
		s := &standIn{dir: dir, own: string(own), other: map[string]string{"a": "b", "b": "a"}[string(own)], slots: map[string]slot{}}
		if err := errors.Join(s.open(s.own, boot.Slot), s.open(s.other, boot.Slot)); err != nil {
			return nil, errors.Join(err, s.Close())
		}
		return s, nil
	}), err
}

func (s *standIn) open(name string, size int64) error {
	plan := osimage.NewPlan(size)
	boot, _ := labelOf(s.dir, name) // An empty slot has none.
	opened := slot{label: boot.RootHash, root: partition{size: plan.RootA.Size}, verity: partition{size: plan.VerityA.Size}}
	for suffix, p := range map[string]*partition{".root": &opened.root, ".verity": &opened.verity} {
		path, mode := filepath.Join(s.dir, name+suffix), os.O_RDWR|os.O_CREATE
		if _, err := os.Readlink(path); err == nil {
			mode = os.O_RDONLY
		}
		f, err := os.OpenFile(path, mode, 0o600)
		if err != nil {
			return err
		}
		p.device, s.files = f, append(s.files, f)
	}
	s.slots[name] = opened
	return nil
}

func (s *standIn) Close() (err error) {
	for _, f := range s.files {
		err = errors.Join(err, f.Close())
	}
	return err
}

func (s *standIn) kernels() folder { return plainFolder(filepath.Join(s.dir, "esp")) }
func (s *standIn) running() slot   { return s.slots[s.own] }
func (s *standIn) idle() slot      { return s.slots[s.other] }

// vacate makes a new file, since other nodes may run from the old one.
func (s *standIn) vacate() error {
	path := filepath.Join(s.dir, s.other)
	if err := errors.Join(host.Remove(path+".label"), host.Remove(path+".root")); err != nil {
		return err
	}
	return s.open(s.other, s.idle().root.size)
}

func (s *standIn) label(hash osimage.RootHash) error {
	info, err := os.Stat(filepath.Join(s.dir, s.other+".root"))
	if err != nil {
		return err
	}
	return writeLabel(s.dir, s.other, osimage.Boot{RootHash: hash, RootSize: info.Size(), Slot: s.idle().root.size})
}

func (s *standIn) mount(_, dir string) error {
	return host.MountSquashfs(filepath.Join(s.dir, s.other+".root"), dir)
}

// plainFolder stands in for the ESP.
type plainFolder string

func (f plainFolder) path(name string) string       { return filepath.Join(string(f), name) }
func (f plainFolder) Room(...string) (int64, error) { return osimage.ESPSize, nil }
func (f plainFolder) Add(name string, data []byte) error {
	return os.WriteFile(f.path(name), data, 0o644)
}
func (f plainFolder) Read(name string) ([]byte, error) { return os.ReadFile(f.path(name)) }
func (f plainFolder) Rename(from, to string) error     { return os.Rename(f.path(from), f.path(to)) }
func (f plainFolder) Remove(name string) error         { return host.Remove(f.path(name)) }

func (f plainFolder) Names() []string {
	names, _ := fs.Glob(os.DirFS(string(f)), "*") // The pattern is valid.
	return names
}
