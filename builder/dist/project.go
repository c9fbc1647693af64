package dist

import (
	"context"
	"fmt"
	"io"
	"path"
	"path/filepath"

	"github.com/kiln/kiln/builder/dist/bundle"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source"
	"github.com/kiln/kiln/builder/source/chart"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/addon"
)

// projectTar stores the manifest, the lock, the local files that they name and the charts, as a tar.
func projectTar(ctx context.Context, fetchers source.Fetchers, dir string, in source.Inputs, manifest []byte) (tree.Content, error) {
	locked, err := in.Lock.Encode()
	if err != nil {
		return tree.Content{}, err
	}
	p := bundle.Project{Dir: dir, Files: map[string][]byte{"cluster.yaml": manifest, lock.Name: locked}, Warn: fetchers.Progress.Warn}
	// carry takes a path as it is written in the folder from.
	carry := func(to *[]string, from, name string, parts ...string) {
		if !filepath.IsAbs(name) {
			name = filepath.Join(from, name)
		}
		if !filepath.IsLocal(name) {
			fetchers.Progress.Warn(name + " is not a path within the manifest's folder, so the bundle lacks it; move it there, or take it to the site yourself")
			return
		}
		for _, part := range parts {
			*to = append(*to, path.Join(filepath.ToSlash(name), part))
		}
	}
	for _, layer := range in.Image.Layers {
		if manifests.KindOfLayer(layer) == manifests.LayerFolder {
			carry(&p.Paths, ".", layer, "layer.yaml", "files")
		}
	}
	for name, item := range in.Image.AddonFolders() {
		f, err := addon.Open(dir, item)
		if err != nil {
			return tree.Content{}, err
		}
		carry(&p.Addons, ".", item, ".")
		for _, unread := range f.Unread {
			p.Without = append(p.Without, path.Join(item, filepath.ToSlash(unread)))
		}
		for _, values := range f.ValuesFiles {
			carry(&p.Addons, item, values, ".")
		}
		if f.LocalChart() != "" {
			carry(&p.Addons, item, f.Chart, ".")
		} else if f.Chart != "" {
			archive, _, err := chart.Fetch(ctx, fetchers.Registry, f.Spec, in.Lock.Charts[name])
			if err == nil {
				p.Files["bundled-charts/"+name+".tgz"], err = archive.ReadAll()
			}
			if err != nil {
				return tree.Content{}, fmt.Errorf("the chart of the add-on %s: %w", name, err)
			}
		}
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(p.Write(w)) }()
	return fetchers.Cache.Put(r)
}
