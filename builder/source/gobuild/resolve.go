package gobuild

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	goversion "go/version"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/manifests"
)

// Job is the room that one piece of work has.
type Job struct {
	// Dir is an empty folder, which the caller removes.
	Dir string
	// Count is told how far the work has come.
	Count func(meter.Count)

	// listed is true once the modules are downloaded.
	listed bool
}

// standAlone keeps the go command from the go.mod of a folder above, such as a checkout that holds the cache.
func (j Job) standAlone() error {
	return os.WriteFile(filepath.Join(j.Dir, "go.mod"), []byte("module kiln.build/job\n"), 0o666)
}

// Resolve pins the modules that the recipe's own go.mod selects. The toolchain
// is the one given, unless the component needs a newer one.
func (t *Tool) Resolve(ctx context.Context, job Job, r Recipe, toolchain string) (lock.GoPins, error) {
	p, err := t.resolve(ctx, job, r, toolchain)
	if err != nil {
		return lock.GoPins{}, fmt.Errorf("resolving the Go modules of %s %s: %w", r.Name, r.Version, err)
	}
	return p, nil
}

func (t *Tool) resolve(ctx context.Context, job Job, r Recipe, toolchain string) (lock.GoPins, error) {
	p, err := t.seed(ctx, job, r)
	if err != nil {
		return lock.GoPins{}, err
	}
	p.Toolchain = toolchain
	if needed := "go" + p.Language; goversion.Compare(needed, toolchain) > 0 {
		p.Toolchain = needed
		// A go line names the first release that will do, which lacks every later security fix.
		if own := release(runtime.Version()); goversion.Compare(own, needed) > 0 {
			p.Toolchain = own
		}
	}
	if err := writeModule(job.Dir, r, p); err != nil {
		return lock.GoPins{}, err
	}
	const format = `{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{with or .Replace .}}{{.Path}} {{.Version}}{{end}}{{end}}{{end}}`
	used := map[string]bool{}
	for tags, packages := range r.packagesByTags() {
		for _, arch := range []string{"amd64", "arm64"} {
			out, err := t.run(ctx, job.Dir, append(t.target(p.Toolchain, arch), t.listing...), job.Count,
				slices.Concat([]string{"list", "-mod=mod", "-buildvcs=false", "-deps", "-tags=" + tags, "-f", format}, packages)...)
			if err != nil {
				return lock.GoPins{}, err
			}
			for line := range strings.Lines(string(out)) {
				used[line] = true
			}
		}
	}
	p.Modules, err = withSums(job.Dir, slices.Sorted(maps.Keys(used)))
	return p, err
}

// notServed is how the go command reports a version that a proxy, a folder or a repository lacks.
var notServed = regexp.MustCompile(`404 Not Found|410 Gone|unknown revision|\.info: no such file`)

// seed starts from the component's go.mod, whose replacements the go command
// would ignore in a dependency.
func (t *Tool) seed(ctx context.Context, job Job, r Recipe) (lock.GoPins, error) {
	if err := job.standAlone(); err != nil {
		return lock.GoPins{}, err
	}
	out, err := t.run(ctx, job.Dir, []string{"GOTOOLCHAIN=local"}, job.Count, "list", "-m", "-json", r.Modules[0]+"@"+r.Version)
	if err != nil && notServed.MatchString(err.Error()) {
		return lock.GoPins{}, manifests.Inputf("the module proxy has no such version; check it, or set image.source to upstream: %w", err)
	}
	if err != nil {
		return lock.GoPins{}, err
	}
	var info struct {
		GoMod string
		Time  time.Time
	}
	if err := json.Unmarshal(out, &info); err != nil {
		return lock.GoPins{}, err
	}
	data, err := os.ReadFile(info.GoMod)
	if err != nil {
		return lock.GoPins{}, err
	}
	upstream, err := modfile.Parse(info.GoMod, data, nil)
	if err != nil {
		return lock.GoPins{}, err
	}
	if upstream.Go == nil || goversion.Compare("go"+upstream.Go.Version, "go1.21") < 0 {
		return lock.GoPins{}, manifests.Inputf("it was written for a Go before 1.21; choose a newer version")
	}
	p := lock.GoPins{Language: upstream.Go.Version, Released: info.Time.UTC()}
	if strings.Count(p.Language, ".") == 1 && !strings.Contains(p.Language, "rc") {
		// Dependencies that ask for 1.N.0 count as newer than 1.N.
		p.Language += ".0"
	}
	for _, setting := range upstream.Godebug {
		p.Debug = append(p.Debug, setting.Key+"="+setting.Value)
	}
	for _, path := range r.Modules {
		m := module.Version{Path: path, Version: r.Version}
		p.Modules = append(p.Modules, lock.Module{Required: m, Used: m})
	}
	for _, replace := range upstream.Replace {
		m := lock.Module{Required: module.Version{Path: replace.Old.Path}, Used: replace.New}
		if strings.HasPrefix(replace.New.Path, "./staging/") {
			// Kubernetes 1.N.P publishes each of these folders as v0.N.P.
			m.Used = module.Version{Path: replace.Old.Path, Version: "v0" + strings.TrimPrefix(r.Version, "v1")}
		}
		if m.Used.Version != "" {
			p.Modules = append(p.Modules, m)
		}
	}
	return p, nil
}

func (r Recipe) packagesByTags() map[string][]string {
	byTags := map[string][]string{}
	for _, program := range r.Programs {
		byTags[program.Tags] = append(byTags[program.Tags], strings.Fields(program.Package)...)
	}
	return byTags
}

// withSums joins the modules that `go list` printed with the go.sum that it wrote.
func withSums(dir string, lines []string) ([]lock.Module, error) {
	data, err := os.ReadFile(filepath.Join(dir, "go.sum"))
	if err != nil {
		return nil, err
	}
	sums := map[string]string{}
	for line := range strings.Lines(string(data)) {
		if w := strings.Fields(line); len(w) == 3 {
			sums[w[0]+" "+w[1]] = w[2]
		}
	}
	var modules []lock.Module
	for _, line := range lines {
		w := strings.Fields(line)
		if len(w) != 4 {
			continue
		}
		var m lock.Module
		key := w[2] + " " + w[3]
		if err := m.UnmarshalText([]byte(strings.Join([]string{w[0], w[1], "=>", key, sums[key], sums[key+"/go.mod"]}, " "))); err != nil {
			return nil, err
		}
		modules = append(modules, m)
	}
	return modules, nil
}

func writeModule(dir string, r Recipe, p lock.GoPins) error {
	text, err := goMod(p, r.Name)
	if err != nil {
		return err
	}
	return cmp.Or(
		os.WriteFile(filepath.Join(dir, "go.mod"), text, 0o666),
		os.WriteFile(filepath.Join(dir, "go.sum"), goSum(p), 0o666),
		os.WriteFile(filepath.Join(dir, "main.go"), []byte(cmp.Or(r.Main, "package main\n")), 0o666),
	)
}
