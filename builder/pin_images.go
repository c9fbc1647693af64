package builder

import (
	"context"
	"maps"
	"slices"

	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

// imagePins pins container images as the build comes upon them.
type imagePins struct {
	sources
	was, used map[string]cache.Digest
}

func (p *imagePins) digest(ctx context.Context, ref string) (digest cache.Digest, err error) {
	digest, ok := p.used[ref]
	if !ok {
		digest, ok = p.was[ref]
	}
	if !ok && p.Locked {
		return digest, refuse("it lacks the image " + ref)
	}
	if !ok {
		p.Progress.Phase("Looking up " + ref)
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
func (p *imagePins) kept() (map[string]cache.Digest, error) {
	for _, replacement := range p.img.Components {
		for _, artifact := range replacement.Arch {
			p.keep(artifact.OCI)
		}
		p.keep(replacement.OCI)
	}
	for _, ref := range slices.Sorted(maps.Keys(p.was)) {
		if _, ok := p.used[ref]; !ok && p.Locked {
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
