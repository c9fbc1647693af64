package source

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

// addonPins are what the user's add-ons bring to the lock.
type addonPins struct {
	charts map[string]lock.Chart
	helm   *lock.Helm
	// images are references. Only they reach the image.
	images []string
	// unrendered are the add-ons whose chart a dry run would have had to render, to know their images.
	unrendered []string
}

// pinAddons renders the charts that have changed, and pins them and the add-ons' container images.
func pinAddons(ctx context.Context, p Project, f Fetchers, was lock.File, images *imagePins, dryRun bool) (addonPins, error) {
	pins, folders := addonPins{charts: map[string]lock.Chart{}, helm: was.Helm}, p.Image.AddonFolders()
	for _, name := range slices.Sorted(maps.Keys(folders)) {
		folder, err := addon.Open(p.Dir, folders[name])
		if err != nil {
			return pins, err
		}
		if folder.Chart != "" {
			pins.charts[name] = was.Charts[name]
			stale, err := needsRendering(p, folder, was.Charts[name])
			if stale && dryRun {
				_, pins.charts[name], err = fetchChart(ctx, f, folder, was.Charts[name])
			} else if stale {
				pins.charts[name], pins.helm, err = render(ctx, f, folder, p.Image.Kubernetes, was.Charts[name], pins.helm)
			}
			if err != nil {
				return pins, err
			}
		}
		_, refs, err := folder.Objects(p.Image.Kubernetes)
		if dryRun && errors.Is(err, addon.ErrStale) {
			pins.unrendered = append(pins.unrendered, name)
		} else if err != nil {
			return pins, err
		}
		for _, ref := range refs {
			if _, err := images.digest(ctx, ref); err != nil && p.Locked {
				return pins, err
			} else if err != nil {
				return pins, fmt.Errorf("the add-on %s: %w\nto leave an image out, list it in skipImages of %s", name, err, addon.SpecName)
			}
		}
		pins.images = append(pins.images, refs...)
	}
	return pins, nil
}

// needsRendering spares Helm and the chart while rendered.yaml is what the lock says.
func needsRendering(p Project, folder addon.Folder, was lock.Chart) (bool, error) {
	text, err := folder.Rendered(p.Image.Kubernetes)
	switch stale := errors.Is(err, addon.ErrStale); {
	case err != nil && !stale:
		return false, err
	case !stale && sha256.Sum256([]byte(text)) == was.Rendered:
		return false, nil
	case p.Locked && stale:
		return false, refuse(folder.RenderedPath() + " " + addon.ErrStale.Error())
	case p.Locked:
		return false, refuse(folder.RenderedPath() + " is not the file that it pins")
	}
	return true, nil
}

// fetchChart returns nothing for a chart that is in the project.
func fetchChart(ctx context.Context, f Fetchers, folder addon.Folder, was lock.Chart) (archive tree.Content, pin lock.Chart, err error) {
	if folder.LocalChart() == "" {
		f.Progress.Phase(fmt.Sprintf("Fetching the chart %s %s", folder.Chart, folder.Version))
		if archive, pin, err = chart.Fetch(ctx, f.Registry, folder.Spec, was); err != nil {
			err = fmt.Errorf("the chart of the add-on %s: %w", folder.Name, err)
		}
	}
	return archive, pin, err
}

// render writes rendered.yaml, and returns the pins of the chart and of Helm.
func render(ctx context.Context, f Fetchers, folder addon.Folder, kubernetes string, was lock.Chart, helm *lock.Helm) (pin lock.Chart, _ *lock.Helm, err error) {
	archive, pin, err := fetchChart(ctx, f, folder, was)
	if err != nil {
		return pin, nil, err
	}
	renderer := f.charts
	if renderer.Program, helm, err = f.components.Helm(ctx, helm); err != nil {
		return pin, nil, err
	}
	f.Progress.Phase("Rendering " + folder.RenderedPath())
	text, err := renderer.Render(ctx, folder, archive, kubernetes)
	if err != nil {
		return pin, nil, fmt.Errorf("the chart of the add-on %s: %w", folder.Name, err)
	}
	pin.Rendered = sha256.Sum256([]byte(text))
	return pin, helm, renameio.WriteFile(folder.RenderedPath(), []byte(text), 0o666)
}
