package gobuild

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/builder/lock"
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
	paths := map[string]string{}
	for _, program := range r.Programs {
		path, err := t.build(ctx, job, job.Dir, t.target(p.Toolchain, arch), program, stamps)
		if err != nil {
			if p.Toolchain != t.version {
				err = fmt.Errorf("%w\nit is locked to %s and this machine has %s; if the go command cannot fetch that release, "+
					"install it, or move the lock to this one with `kiln lock --update`", err, p.Toolchain, t.version)
			}
			return nil, fmt.Errorf("compiling %s %s: %w", r.Name, r.Version, err)
		}
		paths[program.Name] = path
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
	if t.threads != nil {
		// With one thread, the build would download one module at a time.
		_, err := t.run(ctx, dir, slices.Concat(env, t.listing), job.Note, "list", "-buildvcs=false", "-tags="+program.Tags, program.Package)
		if err != nil {
			return "", err
		}
	}
	ldflags := strings.Join(slices.Concat([]string{"-s -w"}, stamps), " -X ")
	_, err := t.run(ctx, dir, slices.Concat(env, t.collecting, t.threads, []string{"GOTMPDIR=" + job.Dir}), job.Note,
		"build", "-v", "-trimpath", "-buildvcs=false", "-tags="+program.Tags, "-ldflags="+ldflags, "-o", path, program.Package)
	return path, err
}
