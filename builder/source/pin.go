package source

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kiln/kiln/builder/internal/rootfs"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/component"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// Inputs are all that one architecture's image is made of, pinned.
type Inputs struct {
	Image      manifests.Image
	Arch       string
	Lock       lock.File
	Layers     layers.Set
	Components map[string]component.Obtained
	// Official are the references of the images that upstream provides, by osimage's names.
	Official map[string]string
	// Preload are the references of the images that the user asks for, or whose add-ons do.
	Preload []string

	// unrendered are the add-ons whose images a dry run does not know.
	unrendered []string
}

// WithoutMirrors is the part of the image's section that decides its bytes.
func (in Inputs) WithoutMirrors() manifests.Image {
	img := in.Image
	img.Debian.Mirror, img.Debian.SecurityMirror, img.Upstream = "", "", manifests.Upstream{}
	return img
}

// Time is the image's time: that of the latest index that a package was pinned from.
func (in Inputs) Time() time.Time {
	at := time.Unix(0, 0).UTC()
	for _, p := range in.Lock.Packages[in.Arch] {
		if listed, err := time.Parse("20060102T150405Z", p.Listed); err == nil && listed.After(at) {
			at = listed
		}
	}
	return at
}

type request struct {
	arch           string
	updatePackages bool
	// dryRun is as in LockOptions.
	dryRun bool
	// unpackEarly is set when an image is to follow the pins.
	unpackEarly bool
}

// pin adds to the lock what the image needs and drops what it does not. The
// cheap steps come first, so that a misspelt name is not found after a long compile.
func pin(ctx context.Context, p Project, f Fetchers, was lock.File, r request) (Inputs, error) {
	if p.Locked && was.Version == 0 {
		return Inputs{}, refuse("there is none")
	}
	if p.Locked && was.Kiln != p.Self.Version {
		return Inputs{}, refuse(fmt.Sprintf("Kiln %s wrote it, whereas this is %s, which may make another image from it", was.Kiln, p.Self.Version))
	}
	wants, err := component.Wants(p.Image, was.Components)
	if err != nil {
		return Inputs{}, err
	}
	images := newImagePins(f.Registry, f.Progress.Phase, was.Images, p.Locked)
	set, err := layers.Load(p.Image, layers.Options{Dir: p.Dir, Pull: func(ref string) ([]tree.Entry, error) { return images.files(ctx, ref, r.arch) }})
	if err != nil {
		return Inputs{}, err
	}
	addons, err := pinAddons(ctx, p, f, was, images, r.dryRun)
	if err != nil {
		return Inputs{}, err
	}
	in := Inputs{Image: p.Image, Arch: r.arch, Layers: set, Official: component.UpstreamImages(wants), Preload: slices.Concat(p.Image.Preload, addons.images)}
	in.Lock = lock.File{Version: lock.Version, Kiln: p.Self.Version, Packages: map[string][]lock.Package{}}
	if len(addons.charts) > 0 {
		in.Lock.Version, in.Lock.Charts, in.Lock.Helm = lock.VersionWithCharts, addons.charts, addons.helm
	}

	maps.Copy(in.Lock.Packages, was.Packages)
	requests := append(slices.Collect(maps.Values(containerRequests(in.Official))), rootfs.Request(set, p.Image, r.arch))
	if in.Lock.Packages[r.arch], err = pinPackages(ctx, f.debian(r.arch), was.Packages[r.arch], requests, p.Locked, r.updatePackages); err != nil {
		return Inputs{}, err
	}
	_, replaced := p.Image.Components[component.Runc]
	if runc, old := debian.OldRunc(in.Lock.Packages[r.arch]); old && !replaced {
		f.Progress.Warn(fmt.Sprintf("%s cannot run pods with hostUsers: false; run `kiln lock --update` with a mirror that also has Debian's suite %s, "+
			"or set image.components.runc", runc, debian.NextCodename))
	}
	if in.Lock.Accounts = was.Accounts; !r.dryRun {
		if in.Lock.Accounts, err = pinAccounts(ctx, f, in, was); err != nil {
			return Inputs{}, err
		}
	}
	if !in.Lock.Accounts.IsZero() {
		in.Lock.Version = lock.VersionWithAccounts
	}
	for _, ref := range in.carriedImages() {
		if _, err := images.digest(ctx, ref); err != nil {
			return Inputs{}, err
		}
	}

	if r.dryRun {
		for _, w := range wants {
			if ref := p.Image.Components[w.Name].For(r.arch).OCI; ref != "" {
				if _, err := images.digest(ctx, ref); err != nil {
					return Inputs{}, err
				}
			}
		}
		if in.Lock.Images, err = images.kept(p.Image.Components); err == nil {
			in.Lock.Components, err = f.components.Preview(ctx, wants, component.Own(p.Image, wants), was.Components, p.Self)
		}
		in.unrendered = addons.unrendered
		return in, err
	}

	resolver := f.components
	resolver.ImageFiles = images.files
	if wants, err = withBoot(ctx, p, resolver, wants, was.Components, r.arch); err != nil {
		return Inputs{}, err
	}
	if r.unpackEarly {
		var stop func()
		resolver.Go, stop = unpackWhileGoRuns(ctx, resolver.Go, f.debian(r.arch), in.Lock.Packages[r.arch])
		defer stop()
	}
	if in.Components, in.Lock.Components, err = resolver.ObtainAll(ctx, wants, was.Components, r.arch); err != nil {
		return Inputs{}, err
	}
	in.Lock.Images, err = images.kept(p.Image.Components)
	return in, err
}

// carriedImages are the references of the container images that the root takes from registries.
func (in Inputs) carriedImages() []string {
	return slices.Concat(slices.Sorted(maps.Values(in.Official)), in.Preload)
}

// withBoot completes the wants with Kiln's own programs, and under --locked refuses any that the lock does not cover.
func withBoot(ctx context.Context, p Project, resolver component.Resolver, wants []component.Want, was map[string]lock.Component, arch string) ([]component.Want, error) {
	for _, name := range component.Own(p.Image, wants) {
		own, err := resolver.WantOwn(ctx, name, p.Self, was[name], arch)
		if err != nil {
			return nil, err
		}
		wants = append(wants, own)
	}
	for _, w := range wants {
		if gap := w.Gap(was[w.Name], arch); gap != "" && p.Locked {
			return nil, refuse(gap)
		}
	}
	return wants, nil
}

type findGo = func() (*gobuild.Tool, error)

// unpackWhileGoRuns fills the cache with the packages once the resolver turns to the go command, which
// begins by waiting for modules. What fails or is unfinished at stop is done again, and reported, in its turn.
func unpackWhileGoRuns(ctx context.Context, find findGo, archive *debian.Archive, pins []lock.Package) (_ findGo, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	archive.Progress = nil
	var running sync.WaitGroup
	unpackAndFind := sync.OnceValues(func() (*gobuild.Tool, error) {
		running.Go(func() { _, _ = archive.Unpack(ctx, pins) })
		return find()
	})
	return unpackAndFind, func() {
		cancel()
		running.Wait()
	}
}

func pinPackages(ctx context.Context, archive *debian.Archive, was []lock.Package, requests []debian.Request, locked, update bool) ([]lock.Package, error) {
	switch {
	case update:
		return archive.Update(ctx, was, requests...)
	case !locked:
		return archive.Resolve(ctx, was, requests...)
	case len(was) == 0:
		return nil, refuse("it does not cover " + archive.Arch)
	}
	if err := debian.Satisfied(was, requests...); err != nil {
		return nil, refuse(err.Error())
	}
	return was, nil
}
