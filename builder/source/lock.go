package source

import (
	"cmp"
	"context"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/manifests"
)

// LockOptions say what Lock does.
type LockOptions struct {
	// Arch is covered besides those in the lock. An empty one adds amd64 only to an empty lock.
	Arch string
	// Update moves every pin to the newest that the manifest allows.
	Update bool
	// DryRun writes nothing into the project and compiles nothing, so the changes
	// lack the digests of programs and of rendered charts.
	DryRun bool
}

// Lock brings the lock up to the manifest, and says what changed.
func Lock(ctx context.Context, img manifests.Image, o Options, how LockOptions) (changes []lock.Change, err error) {
	p, f, err := Open(ctx, img, o)
	if err != nil {
		return nil, err
	}
	before, release, err := takeLock(ctx, p, f.Cache, f.Progress.Note)
	if err != nil {
		return nil, err
	}
	defer release()
	arches := before.Arches()
	arch := cmp.Or(how.Arch, append(arches, "amd64")[0])
	if err := CheckArch(arch); err != nil {
		return nil, err
	}
	if !slices.Contains(arches, arch) {
		arches = append(arches, arch)
	}
	err = Mend(ctx, f.Cache, f.Progress, func() error {
		after := before
		var unrendered []string
		if how.Update {
			after.Components, after.Images, after.Charts, after.Helm = nil, nil, nil, nil
		}
		for _, arch := range arches {
			in, err := pin(ctx, p, f, after, request{arch: arch, updatePackages: how.Update, dryRun: how.DryRun})
			if err != nil {
				return err
			}
			after, unrendered = in.Lock, in.unrendered
		}
		if changes = lock.Diff(before, after); how.Update {
			if err := markFixes(ctx, f, changes); err != nil {
				return err
			}
		}
		if !how.DryRun {
			return save(p, before, after)
		}
		for _, name := range unrendered {
			f.Progress.Warn("the chart of the add-on " + name + " would be rendered anew, which may add or drop images")
		}
		changes = slices.DeleteFunc(changes, func(c lock.Change) bool {
			return c.Kind == "program" || c.Kind == "licences" || c.Kind == "rendering" || c.Kind == "component" && c.Name == "helm" ||
				c.Kind == "image" && c.To == "" && len(unrendered) > 0
		})
		return nil
	})
	return changes, err
}

// markFixes sets Security on the packages that moved.
func markFixes(ctx context.Context, f Fetchers, changes []lock.Change) (err error) {
	fixes := map[string]debian.Fixes{}
	for i, c := range changes {
		if c.Kind != "package" || c.From == "" || c.To == "" {
			continue
		}
		if _, read := fixes[c.Arch]; !read {
			if fixes[c.Arch], err = f.debian(c.Arch).Fixes(ctx); err != nil {
				return err
			}
		}
		changes[i].Security = fixes[c.Arch].Between(c.Name, c.From, c.To)
	}
	return nil
}

// Pin brings the lock up to the manifest for one architecture, whose image is to follow.
func Pin(ctx context.Context, p Project, f Fetchers, arch string) (Inputs, error) {
	before, release, err := takeLock(ctx, p, f.Cache, f.Progress.Note)
	if err != nil {
		return Inputs{}, err
	}
	defer release()
	in, err := pin(ctx, p, f, before, request{arch: arch, unpackEarly: true})
	if err != nil {
		return Inputs{}, err
	}
	if err := save(p, before, in.Lock); err != nil {
		return Inputs{}, err
	}
	if changes := lock.Diff(before, in.Lock); len(changes) > 0 {
		f.Progress.Phase(lock.Name + ": " + lock.Summary(changes))
	}
	keepPackages(f.Cache, in.Lock.Packages[arch])
	return in, nil
}

// keepPackages marks the .debs as used. A warm build reads none, but the next edit or bundle may.
func keepPackages(c *cache.Cache, packages []lock.Package) {
	for _, p := range packages {
		c.Get(p.SHA256)
	}
}

// takeLock reads the lock, and keeps other builds from it until release. Two
// that add an architecture each would otherwise lose the pins of one.
func takeLock(ctx context.Context, p Project, c *cache.Cache, note func(string)) (f lock.File, release func(), err error) {
	release = func() {}
	if !p.Locked {
		dir, err := filepath.Abs(p.Dir)
		if err != nil {
			return f, nil, err
		}
		note("waiting for another build that may change " + lock.Name)
		release, err = c.Lock(ctx, filepath.Join(dir, lock.Name))
		note("")
		if err != nil {
			return f, nil, err
		}
	}
	if f, err = lock.Read(filepath.Join(p.Dir, lock.Name)); err != nil {
		release()
	}
	return f, release, err
}

func save(p Project, before, after lock.File) error {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	if p.Locked {
		return refuse("the manifest calls for a change: " + cmp.Or(lock.Summary(lock.Diff(before, after)), "in which versions it states"))
	}
	return after.Write(filepath.Join(p.Dir, lock.Name))
}

func refuse(gap string) error {
	return manifests.Inputf("--locked forbids changing %s, and %s; run `kiln lock` (with the same --arch) and commit the result", lock.Name, gap)
}
