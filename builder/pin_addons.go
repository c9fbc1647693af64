package builder

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/chart"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests/addon"
)

// pinAddons renders the charts that have changed, pins them in now, and returns
// the container images of the user's add-ons. Only those reach the image.
func (p *imagePins) pinAddons(ctx context.Context, was lock.File, now *lock.File) (refs []string, err error) {
	folders := p.img.AddonFolders()
	for _, name := range slices.Sorted(maps.Keys(folders)) {
		f, err := addon.Open(p.Dir, folders[name])
		if err != nil {
			return nil, err
		}
		if f.Chart != "" {
			if now.Charts == nil {
				now.Version, now.Charts, now.Helm = lock.VersionWithCharts, map[string]lock.Chart{}, was.Helm
			}
			if now.Charts[name], err = p.pinChart(ctx, f, was.Charts[name], now); err != nil {
				return nil, err
			}
		}
		_, images, err := f.Objects(p.img.Kubernetes)
		if err != nil {
			return nil, err
		}
		for _, ref := range images {
			if _, err := p.digest(ctx, ref); err != nil && p.Locked {
				return nil, err
			} else if err != nil {
				return nil, fmt.Errorf("the add-on %s: %w\nto leave an image out, list it in skipImages of %s", name, err, addon.SpecName)
			}
		}
		refs = append(refs, images...)
	}
	return refs, nil
}

// pinChart needs neither Helm nor the chart while rendered.yaml is what the lock says.
func (p *imagePins) pinChart(ctx context.Context, f addon.Folder, was lock.Chart, now *lock.File) (pin lock.Chart, err error) {
	text, err := f.Rendered(p.img.Kubernetes)
	switch stale := errors.Is(err, addon.ErrStale); {
	case err != nil && !stale:
		return pin, err
	case !stale && sha256.Sum256([]byte(text)) == was.Rendered:
		return was, nil
	case p.Locked && stale:
		return pin, refuse(f.RenderedPath() + " " + addon.ErrStale.Error())
	case p.Locked:
		return pin, refuse(f.RenderedPath() + " is not the file that it pins")
	}

	var archive tree.Content
	if f.LocalChart() == "" {
		p.Progress.Phase(fmt.Sprintf("Fetching the chart %s %s", f.Chart, f.Version))
		if archive, pin, err = chart.Fetch(ctx, p.registry, f.Spec, was); err != nil {
			return pin, fmt.Errorf("the chart of the add-on %s: %w", f.Name, err)
		}
	}
	r := chart.Renderer{Cache: p.Cache, Environ: p.Go.Environ, Offline: p.Offline}
	if r.Program, now.Helm, err = p.supply(p).Helm(ctx, now.Helm); err != nil {
		return pin, err
	}
	p.Progress.Phase("Rendering " + f.RenderedPath())
	if text, err = r.Render(ctx, f, archive, p.img.Kubernetes); err != nil {
		return pin, fmt.Errorf("the chart of the add-on %s: %w", f.Name, err)
	}
	pin.Rendered = sha256.Sum256([]byte(text))
	return pin, renameio.WriteFile(f.RenderedPath(), []byte(text), 0o666)
}
