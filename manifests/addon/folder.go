// Package addon reads the folder of a user's add-on: its manifests, its
// addon.yaml, and what kiln lock has rendered from its chart.
package addon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests"
)

// The files that are not manifests.
const (
	SpecName     = "addon.yaml"
	RenderedName = "rendered.yaml"
)

// Limits, which docs/reference/limits.md states.
const (
	maxFile    = 16 << 20
	maxFiles   = 5000
	maxObjects = 2000
	// maxTotal is for all that are on, as JSON. The rendezvous stores them in one record.
	maxTotal = 8 << 20
)

// ErrAbsent means that this machine lacks an add-on's folder.
var ErrAbsent = errors.New("there is no such folder")

// Folder is an add-on.
type Folder struct {
	Name, Dir string
	Spec
	// Values are the chart's, as YAML, the weakest first.
	Values []string
	// Unread are the files below Dir that mean nothing to Kiln, such as a README or a key.
	Unread []string
	plain  []manifests.Object
}

// Open reads an item of image.addons. dir is the manifest's folder.
func Open(dir, item string) (Folder, error) {
	f := Folder{Name: path.Base(item), Dir: from(dir, item)}
	if info, err := os.Stat(f.Dir); errors.Is(err, fs.ErrNotExist) {
		return f, manifests.Inputf("the add-on %s: %w; correct its path in image.addons", f.Dir, ErrAbsent)
	} else if err == nil && !info.IsDir() {
		return f, manifests.Inputf("the add-on %s is a file; put it into a folder, and name that in image.addons", f.Dir)
	}
	if err := f.read(); err != nil {
		return f, manifests.Inputf("the add-on %s: %w", f.Name, err)
	}
	return f, nil
}

func from(dir, name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(dir, name)
}

func (f *Folder) read() error {
	if err := f.readSpec(); err != nil {
		return err
	}
	others := []string{from(f.Dir, SpecName), f.LocalChart()}
	if f.Chart != "" {
		others = append(others, f.RenderedPath())
	}
	for _, name := range f.ValuesFiles {
		others = append(others, from(f.Dir, name))
	}
	var size int
	err := walk(f.Dir, func(name string, isDir bool) error {
		switch base := filepath.Base(name); {
		case slices.Contains(others, name) && isDir:
			return fs.SkipDir
		case isDir, slices.Contains(others, name):
			return nil
		case !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			f.Unread = append(f.Unread, strings.TrimPrefix(name, f.Dir+string(filepath.Separator)))
			return nil
		case base == "Chart.yaml":
			return fmt.Errorf("%s is a chart's; keep the chart in a folder such as chart, and write chart: ./chart in the add-on's %s", name, SpecName)
		case strings.HasPrefix(base, "kustomization."):
			return fmt.Errorf("%s is for Kustomize, which Kiln does not run; put the output of kubectl kustomize in the add-on's folder instead", name)
		}
		text, err := readText(name)
		if err != nil {
			return err
		}
		if size += len(text); size > maxFile {
			return fmt.Errorf("%s holds more than %d MiB of manifests; check that this is the right folder", f.Dir, maxFile>>20)
		}
		if strings.HasPrefix(text, renderedHead) {
			return fmt.Errorf("%s was rendered from a chart that %s does not name; delete it, or its first line to keep its objects", name, SpecName)
		}
		objects, err := Parse(name, text)
		f.plain = append(f.plain, objects...)
		return err
	})
	if err == nil && f.Chart == "" && len(f.plain) == 0 {
		err = fmt.Errorf("%s holds no object; add manifests that end in .yaml, .yml or .json, or name a chart in %s", f.Dir, SpecName)
	}
	return err
}

// walk visits what is below dir, by name, but for what is hidden. It follows links to files.
func walk(dir string, visit func(name string, isDir bool) error) error {
	var count int
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		full := filepath.Join(dir, name)
		switch count++; {
		case err != nil:
			return fmt.Errorf("in %s: %w", dir, err)
		case count > maxFiles:
			return fmt.Errorf("%s holds more than %d files; check that this is the right folder", dir, maxFiles)
		case name == ".":
			return nil
		case d.Name()[0] == '.' && d.IsDir():
			return fs.SkipDir
		case d.Name()[0] == '.' && d.Name() != ".helmignore":
			return nil
		}
		if info, err := os.Stat(full); err == nil && info.IsDir() && !d.IsDir() {
			return fmt.Errorf("%s is a link to a folder, which Kiln does not follow; put the folder there", full)
		}
		return visit(full, d.IsDir())
	})
}

func readFile(name string) ([]byte, error) {
	if info, err := os.Stat(name); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > maxFile {
		return nil, fmt.Errorf("%s is not a file of at most %d MiB; check that it belongs here", name, maxFile>>20)
	}
	return os.ReadFile(name)
}

func readText(name string) (string, error) {
	data, err := readFile(name)
	return manifests.PlainText(data), err
}

// Attach returns the manifest with the objects of the user's add-ons that are
// on. Those that fail with ErrAbsent or ErrStale are left out, and listed.
func Attach(m manifests.Manifest, dir string) (_ manifests.Manifest, unread []error, err error) {
	m.Objects = map[string]manifests.AddonObjects{}
	folders := m.Image.AddonFolders()
	for _, name := range slices.Sorted(maps.Keys(folders)) {
		var objects manifests.AddonObjects
		f, err := Open(dir, folders[name])
		if err == nil {
			objects, _, err = f.Objects(m.Image.Kubernetes)
		}
		_, on := m.Cluster.Addons[name]
		switch {
		case errors.Is(err, ErrAbsent), errors.Is(err, ErrStale):
			if on {
				unread = append(unread, err)
			}
		case err != nil:
			return m, nil, err
		case on:
			m.Objects[name] = objects
		}
	}
	text, err := json.Marshal(m.Objects)
	if len(text) > maxTotal {
		err = manifests.Inputf("the add-ons that are on have %d KiB of objects, and the limit is %d MiB; install the largest with kubectl or Helm, and bake in its images with image.preload", len(text)>>10, maxTotal>>20)
	}
	return m, unread, err
}
