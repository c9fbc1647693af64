package source

import (
	"context"
	"maps"
	"slices"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/registry"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// imagePins pins container images as the build comes upon them.
type imagePins struct {
	registry  *registry.Client
	phase     func(string)
	locked    bool
	was, used map[string]lock.Digest
}

func newImagePins(r *registry.Client, phase func(string), was map[string]lock.Digest, locked bool) *imagePins {
	return &imagePins{registry: r, phase: phase, locked: locked, was: was, used: map[string]lock.Digest{}}
}

// LookUpImages returns the digests of images that are no lock matter. One that the lock has anyway keeps its pin.
func LookUpImages(ctx context.Context, f Fetchers, was lock.File, refs []string) (map[string]lock.Digest, error) {
	images := newImagePins(f.Registry, f.Progress.Phase, was.Images, false)
	for _, ref := range refs {
		if _, err := images.digest(ctx, ref); err != nil {
			return nil, err
		}
	}
	return images.used, nil
}

func (p *imagePins) digest(ctx context.Context, ref string) (digest lock.Digest, err error) {
	digest, ok := p.used[ref]
	if !ok {
		digest, ok = p.was[ref]
	}
	if !ok && p.locked {
		return digest, refuse("it lacks the image " + ref)
	}
	if !ok {
		p.phase("Looking up " + ref)
		if digest, err = p.registry.Resolve(ctx, ref); err != nil {
			return digest, err
		}
	}
	p.used[ref] = digest
	return digest, nil
}

func (p *imagePins) files(ctx context.Context, ref, arch string) ([]tree.Entry, error) {
	digest, err := p.digest(ctx, ref)
	if err != nil {
		return nil, err
	}
	return p.registry.Files(ctx, ref, digest, arch)
}

// kept returns the pins that were used, and those that another architecture uses.
func (p *imagePins) kept(replacements map[string]manifests.Replacement) (map[string]lock.Digest, error) {
	for _, replacement := range replacements {
		for _, artifact := range replacement.Arch {
			p.keep(artifact.OCI)
		}
		p.keep(replacement.OCI)
	}
	for _, ref := range slices.Sorted(maps.Keys(p.was)) {
		if _, ok := p.used[ref]; !ok && p.locked {
			return nil, refuse("it holds the image " + ref + ", which is no longer needed")
		}
	}
	if len(p.used) == 0 {
		return nil, nil
	}
	return p.used, nil
}

func (p *imagePins) keep(ref string) {
	if digest, ok := p.was[ref]; ok {
		p.used[ref] = digest
	}
}
