package rootfs

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

const manifestOrigin = "image.files"

func keys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func addLayers(t *tree.Tree, set layers.Set) error {
	// Copies are of the packages' files, so all are looked up before any layer writes.
	entries := make([][]tree.Entry, len(set))
	for i, l := range set {
		for _, name := range l.Folders {
			entries[i] = append(entries[i], tree.Entry{Path: name, Kind: tree.Dir, Mode: 0o755, Origin: l.Origin()})
		}
		for _, name := range keys(l.Links) {
			entries[i] = append(entries[i], symlink(name, l.Links[name], l.Origin()))
		}
		for _, name := range keys(l.Copies) {
			from, ok := t.Follow(l.Copies[name])
			if !ok || !isFile(from) {
				return manifests.Inputf("%s: copies: no package has the file %s", l.Origin(), l.Copies[name])
			}
			entries[i] = append(entries[i], tree.Entry{Path: name, Mode: from.Mode & 0o777, Content: from.Content, Origin: l.Origin()})
		}
		entries[i] = append(entries[i], l.Files...)
	}
	// Known beforehand, so that a layer can settle a conflict between two others.
	writers := map[string][]layers.Layer{}
	for i, l := range set {
		for _, e := range entries[i] {
			writers[e.Path] = append(writers[e.Path], l)
		}
	}
	replaced := func(e tree.Entry, l layers.Layer) bool {
		return e.Kind != tree.Dir && slices.ContainsFunc(writers[e.Path], func(winner layers.Layer) bool {
			return wins(winner, l) && !slices.ContainsFunc(writers[e.Path], func(o layers.Layer) bool { return wins(o, winner) })
		})
	}
	var problems []error
	for i, l := range set {
		for _, e := range entries[i] {
			if replaced(e, l) {
				continue
			}
			if err := place(t, set, l, e); err != nil {
				problems = append(problems, err)
			}
		}
	}
	return errors.Join(problems[:min(len(problems), 20)]...)
}

func layerOf(set layers.Set, e tree.Entry) (layers.Layer, bool) {
	if i := slices.IndexFunc(set, func(l layers.Layer) bool { return l.Origin() == e.Origin }); i >= 0 {
		return set[i], true
	}
	return layers.Layer{}, false
}

// wins reports whether a says that it replaces b, and b does not say the same.
func wins(a, b layers.Layer) bool {
	return slices.Contains(a.Replaces, b.Name) && !slices.Contains(b.Replaces, a.Name)
}

// place adds a layer's entry, and settles who has the path if it is taken.
func place(t *tree.Tree, set layers.Set, l layers.Layer, e tree.Entry) error {
	old, taken := t.Get(e.Path)
	if resolved, _ := t.Follow(e.Path); !taken || e.Kind == tree.Dir && resolved.Kind == tree.Dir {
		if err := t.Add(e); err != nil {
			return manifests.Inputf("%w", err)
		}
		return nil
	}
	conflict := &tree.ConflictError{Old: old, New: e}
	other, fromLayer := layerOf(set, old)
	switch inside := t.Under(e.Path); {
	case l.BuiltIn && e.Kind == tree.Symlink && old.Kind == tree.Dir && strings.HasPrefix(old.Origin, "package "):
		// A package's files go where the link leads, as dpkg would put them.
		err := t.Replace(e)
		for _, moved := range inside {
			err = cmp.Or(err, t.Add(detach(t, moved)))
		}
		return err
	case len(inside) > 0:
		return manifests.Inputf("%s would put a file or link in place of the folder %s and all in it", l.Origin(), e.Path)
	case strings.HasPrefix(old.Origin, "package "), fromLayer && wins(l, other):
		return t.Replace(e)
	case !fromLayer:
		return manifests.Inputf("%w; use another path", conflict)
	case wins(other, l):
		return nil
	case other.Name == l.Name:
		return manifests.Inputf("%s writes %s twice", l.Origin(), old.Path)
	}
	return manifests.Inputf("%w; one of them, and only one, must say that it replaces the other, as with replaces: [%s] in the layer.yaml of %s",
		conflict, other.Name, l.Name)
}

// addFiles places the manifest's own files, which need no leave to replace another.
func addFiles(t *tree.Tree, files []manifests.File) error {
	for _, f := range files {
		mode, err := strconv.ParseUint(f.Mode, 8, 12)
		if err != nil {
			return manifests.Inputf(`%s: the mode %q of %s is not octal, such as "0644"`, manifestOrigin, f.Mode, f.Path)
		}
		if old, ok := t.Follow(f.Path); ok && old.Kind == tree.Dir {
			return manifests.Inputf("%s: %s is a folder of %s; name a file in it", manifestOrigin, f.Path, old.Origin)
		}
		if old, ok := t.Get(f.Path); ok && old.Origin == manifestOrigin {
			return manifests.Inputf("%s: %s is listed twice, once through a symlink", manifestOrigin, old.Path)
		}
		if err := t.Replace(tree.Entry{Path: f.Path, Mode: uint32(mode), Content: tree.Bytes([]byte(f.Content)), Origin: manifestOrigin}); err != nil {
			return manifests.Inputf("%w", err)
		}
	}
	return nil
}

// checkHidden refuses a user's file that no node would ever see.
func checkHidden(t *tree.Tree) error {
	for _, dir := range []string{"/dev", "/proc", "/run", "/sys", "/tmp", "/var/lib/kiln-state"} {
		for _, e := range t.Under(dir) {
			if e.Kind != tree.Dir && !strings.HasPrefix(e.Origin, "package ") {
				return manifests.Inputf("%s writes %s, but a node mounts something else over %s; use another path", e.Origin, e.Path, dir)
			}
		}
	}
	return nil
}

// defaultFiles are what image.withoutDefaults can leave out.
var defaultFiles = map[string][]string{
	"modules": {"/usr/lib/modules-load.d/containerd.conf", "/usr/lib/modules-load.d/kubelet.conf"},
	"sysctl":  {"/usr/lib/sysctl.d/60-kubelet.conf"},
}

func dropDefaults(t *tree.Tree, names []string) error {
	for _, name := range names {
		for _, path := range defaultFiles[name] {
			t.Remove(path)
		}
	}
	return nil
}
