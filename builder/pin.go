package builder

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"sync"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/rootfs"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/component"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// Lock brings the lock up to the manifest, for o.Arch and every architecture
// that it already covers, and says what changed. With update, every pin moves
// to the newest that the manifest allows. An empty o.Arch adds amd64 only to an empty lock.
func Lock(ctx context.Context, img manifests.Image, o Options, update bool) (changes []lock.Change, err error) {
	before, release, err := takeLock(ctx, o)
	if err != nil {
		return nil, err
	}
	defer release()
	arches := before.Arches()
	if o.Arch == "" {
		o.Arch = append(arches, "amd64")[0]
	}
	s, err := newSources(ctx, img, o)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(arches, o.Arch) {
		arches = append(arches, o.Arch)
	}
	err = s.mend(ctx, func() error {
		after := before
		if update {
			after.Components, after.Images, after.Charts, after.Helm = nil, nil, nil, nil
		}
		for _, arch := range arches {
			in, err := s.pin(ctx, after, arch, update)
			if err != nil {
				return err
			}
			after = in.lock
		}
		changes = lock.Diff(before, after)
		return s.save(before, after)
	})
	return changes, err
}

// takeLock reads the lock, and keeps other builds from it until release. Two
// that add an architecture each would otherwise lose the pins of one.
func takeLock(ctx context.Context, o Options) (f lock.File, release func(), err error) {
	release = func() {}
	if !o.Locked {
		dir, err := filepath.Abs(o.Dir)
		if err != nil {
			return f, nil, err
		}
		o.Progress.Note("waiting for another build that may change " + lock.Name)
		release, err = o.Cache.Lock(ctx, filepath.Join(dir, lock.Name))
		o.Progress.Note("")
		if err != nil {
			return f, nil, err
		}
	}
	if f, err = lock.Read(filepath.Join(o.Dir, lock.Name)); err != nil {
		release()
	}
	return f, release, err
}

func (s sources) save(before, after lock.File) error {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	if s.Locked {
		return refuse("the manifest calls for a change: " + cmp.Or(lock.Summary(lock.Diff(before, after)), "in which versions it states"))
	}
	return after.Write(filepath.Join(s.Dir, lock.Name))
}

func refuse(gap string) error {
	return manifests.Inputf("--locked forbids changing %s, and %s; run `kiln lock` (with the same --arch) and commit the result", lock.Name, gap)
}

// inputs are all that one architecture's image is made of, pinned.
type inputs struct {
	lock       lock.File
	layers     layers.Set
	components map[string]component.Obtained
	// official are the references of the images that upstream provides, by layout's names.
	official map[string]string
	// preload are the references of the images that the user asks for, or whose add-ons do.
	preload []string
}

// pin adds to the lock what the image needs and drops what it does not. The
// cheap steps come first, so that a misspelt name is not found after a long compile.
func (s sources) pin(ctx context.Context, was lock.File, arch string, updatePackages bool) (inputs, error) {
	if s.Locked && was.Version == 0 {
		return inputs{}, refuse("there is none")
	}
	if s.Locked && was.Kiln != s.Self.Version {
		return inputs{}, refuse(fmt.Sprintf("Kiln %s wrote it, whereas this is %s, which may make another image from it", was.Kiln, s.Self.Version))
	}
	wants, err := component.Wants(s.img, was.Components)
	if err != nil {
		return inputs{}, err
	}
	images := &imagePins{sources: s, was: was.Images, used: map[string]cache.Digest{}}
	set, err := layers.Load(s.img, layers.Options{Dir: s.Dir, Pull: func(ref string) ([]tree.Entry, error) { return images.files(ctx, ref, arch) }})
	if err != nil {
		return inputs{}, err
	}
	in := inputs{layers: set, official: component.UpstreamImages(wants)}
	in.lock = lock.File{Version: lock.Version, Kiln: s.Self.Version, Packages: map[string][]debian.Package{}}

	addonImages, err := images.pinAddons(ctx, was, &in.lock)
	if err != nil {
		return inputs{}, err
	}
	in.preload = slices.Concat(s.img.Preload, addonImages)

	maps.Copy(in.lock.Packages, was.Packages)
	requests := append(slices.Collect(maps.Values(containerRequests(in.official))), rootfs.Request(set, s.img, arch))
	if in.lock.Packages[arch], err = s.pinPackages(ctx, was.Packages[arch], requests, arch, updatePackages); err != nil {
		return inputs{}, err
	}
	for _, ref := range slices.Concat(slices.Sorted(maps.Values(in.official)), in.preload) {
		if _, err := images.digest(ctx, ref); err != nil {
			return inputs{}, err
		}
	}

	supply := s.supply(images)
	if !slices.ContainsFunc(wants, func(w component.Want) bool { return w.Name == component.Boot }) {
		boot, err := supply.WantBoot(ctx, s.Self, was.Components[component.Boot], arch)
		if err != nil {
			return inputs{}, err
		}
		wants = append(wants, boot)
	}
	for _, w := range wants {
		if gap := w.Gap(was.Components[w.Name], arch); gap != "" && s.Locked {
			return inputs{}, refuse(gap)
		}
	}
	if s.unpackEarly {
		defer s.unpackWhileGoRuns(ctx, &supply, in.lock.Packages[arch])()
	}
	if in.components, in.lock.Components, err = supply.ObtainAll(ctx, wants, was.Components, arch); err != nil {
		return inputs{}, err
	}
	in.lock.Images, err = images.kept()
	return in, err
}

// unpackWhileGoRuns fills the cache with the packages once the supply turns to the go command, which
// begins by waiting for modules. What fails or is unfinished at stop is done again, and reported, in its turn.
func (s sources) unpackWhileGoRuns(ctx context.Context, supply *component.Supply, pins []debian.Package) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	archive := s.archive(s.Arch)
	archive.Progress = func(string) {}
	var running sync.WaitGroup
	supply.Go = sync.OnceValues(func() (*gobuild.Tool, error) {
		running.Go(func() { _, _ = archive.Unpack(ctx, pins) })
		return s.goTool()
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func (s sources) pinPackages(ctx context.Context, was []debian.Package, requests []debian.Request, arch string, update bool) ([]debian.Package, error) {
	switch {
	case update:
		return s.archive(arch).Update(ctx, was, requests...)
	case !s.Locked:
		return s.archive(arch).Resolve(ctx, was, requests...)
	case len(was) == 0:
		return nil, refuse("it does not cover " + arch)
	}
	if err := debian.Satisfied(was, requests...); err != nil {
		return nil, refuse(err.Error())
	}
	return was, nil
}
