package gobuild

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/lock"
)

var licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|copyright|notice|patents)([-_.][^.]+)?(\.(md|txt))?$`)

// Licences returns, as one text, the licences and notices of all that the
// recipe's programs import. They come from the pinned modules, so they repeat.
func (t *Tool) Licences(ctx context.Context, job Job, r Recipe, p lock.GoPins, arch string) ([]byte, error) {
	folders, err := t.folders(ctx, job, r, p, arch)
	if err != nil {
		return nil, fmt.Errorf("gathering the licences of %s %s: %w", r.Name, r.Version, err)
	}
	// Most modules share a few texts.
	var texts []string
	names := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(folders)) {
		files, err := os.ReadDir(folders[name])
		if err != nil {
			return nil, err
		}
		for _, f := range files {
			if f.IsDir() || !licenceName.MatchString(f.Name()) || path.Ext(f.Name()) == ".go" {
				continue
			}
			data, err := os.ReadFile(filepath.Join(folders[name], f.Name()))
			if err != nil {
				return nil, err
			}
			text := string(data)
			if names[text] == nil {
				texts = append(texts, text)
			}
			names[text] = append(names[text], name+"/"+f.Name())
		}
	}
	var b bytes.Buffer
	fmt.Fprintf(&b, "%s %s is compiled from these Go modules, and from Go's standard library, whose licence is that of golang.org/x.\n", r.Name, r.Version)
	for _, text := range texts {
		fmt.Fprintf(&b, "\n==> %s\n\n%s\n", strings.Join(names[text], "\n==> "), strings.TrimRight(text, "\n"))
	}
	return b.Bytes(), nil
}

// folders returns, as MODULE:/FOLDER, the folder of each imported package and those above it in its module.
func (t *Tool) folders(ctx context.Context, job Job, r Recipe, p lock.GoPins, arch string) (map[string]string, error) {
	if err := writeModule(job.Dir, r, p); err != nil {
		return nil, err
	}
	const format = `{{if and .Module (not .Module.Main)}}{{.Module.Path}} {{.ImportPath}} {{.Dir}}{{end}}`
	folders := map[string]string{}
	for tags, packages := range r.packagesByTags() {
		out, err := t.run(ctx, job.Dir, t.target(p.Toolchain, arch), job.Count,
			slices.Concat([]string{"list", "-buildvcs=false", "-deps", "-tags=" + tags, "-f", format}, packages)...)
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(out)) {
			w := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
			if len(w) != 3 {
				continue
			}
			for name, dir := w[1], w[2]; len(name) >= len(w[0]); name, dir = path.Dir(name), filepath.Dir(dir) {
				folders[w[0]+":"+strings.TrimPrefix(name, w[0])] = dir
			}
		}
	}
	return folders, nil
}
