package gobuild

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/meter"
)

// Compile builds the recipe's programs, and returns their paths, below job.Dir,
// by name. They are for Linux unless arch is SYSTEM/ARCH.
func (t *Tool) Compile(ctx context.Context, job Job, r Recipe, p lock.GoPins, arch string) (map[string]string, error) {
	if err := writeModule(job.Dir, r, p); err != nil {
		return nil, fmt.Errorf("compiling %s: %w", r.Name, err)
	}
	stamps := slices.Clone(r.Stamps)
	for _, variable := range r.TimeStamps {
		stamps = append(stamps, variable+"="+p.Released.UTC().Format(time.RFC3339))
	}
	paths, err := t.buildAll(ctx, job, t.target(p.Toolchain, arch), r.Programs, stamps)
	if err != nil {
		if p.Toolchain != t.version {
			err = fmt.Errorf("%w\nit is locked to %s and this machine has %s; if the go command cannot fetch that release, "+
				"install it, or move the lock to this one with `kiln lock --update`", err, p.Toolchain, t.version)
		}
		return nil, fmt.Errorf("compiling %s %s: %w", r.Name, r.Version, err)
	}
	return paths, nil
}

// buildAll first asks which packages Go's cache lacks, so that the count has a total.
func (t *Tool) buildAll(ctx context.Context, job Job, env []string, programs []Program, stamps []string) (paths map[string]string, err error) {
	var stale []string
	programs = slices.Clone(programs)
	for i, program := range programs {
		if strings.Contains(program.Package, " ") {
			if program, err = t.fold(ctx, job, env, program); err != nil {
				return nil, err
			}
			programs[i] = program
		}
		out, err := t.run(ctx, job.Dir, slices.Concat(env, t.listing, []string{"GOTMPDIR=" + job.Dir}), job.Count,
			"list", "-deps", "-trimpath", "-buildvcs=false", "-tags="+program.Tags, "-f={{if .Stale}}{{.ImportPath}}{{end}}", program.Package)
		if err != nil {
			return nil, err
		}
		stale = append(stale, strings.Fields(string(out))...)
	}
	slices.Sort(stale)
	count, all := job.Count, meter.Count{Total: int64(len(slices.Compact(stale))), Unit: meter.Packages}
	job.listed, job.Count = true, func(c meter.Count) {
		if c.Unit == meter.Packages {
			all.Done++
			all.Total = max(all.Total, all.Done)
			count(all)
		}
	}
	paths = map[string]string{}
	for _, program := range programs {
		if paths[program.Name], err = t.build(ctx, job, job.Dir, env, program, stamps); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// CompileIn builds one program of the module checked out in dir, with the
// installed toolchain, and returns its path below job.Dir.
func (t *Tool) CompileIn(ctx context.Context, job Job, dir string, program Program, arch string) (string, error) {
	path, err := t.build(ctx, job, dir, t.target("auto", arch), program, nil)
	if err != nil {
		return "", fmt.Errorf("compiling %s in %s: %w", program.Name, dir, err)
	}
	return path, nil
}

func (t *Tool) build(ctx context.Context, job Job, dir string, env []string, program Program, stamps []string) (string, error) {
	path := filepath.Join(job.Dir, "bin", program.Name)
	if t.threads != nil && !job.listed {
		// With one thread, the build would download one module at a time.
		_, err := t.run(ctx, dir, slices.Concat(env, t.listing), job.Count, "list", "-buildvcs=false", "-tags="+program.Tags, program.Package)
		if err != nil {
			return "", err
		}
	}
	ldflags := strings.Join(slices.Concat([]string{"-s -w"}, stamps), " -X ")
	_, err := t.run(ctx, dir, slices.Concat(env, t.collecting, t.threads, []string{"GOTMPDIR=" + job.Dir}), job.Count,
		"build", "-v", "-trimpath", "-buildvcs=false", "-tags="+program.Tags, "-ldflags="+ldflags, "-o", path, program.Package)
	return path, err
}
