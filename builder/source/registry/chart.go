package registry

import (
	"context"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// Chart returns the archive of the Helm chart that a reference stands for now, if it is within limit.
func (c *Client) Chart(ctx context.Context, ref string, limit int64) (tree.Content, error) {
	src, version, err := c.locate(ref)
	if err != nil {
		return tree.Content{}, err
	}
	manifest, err := src.download(ctx, version)
	if err != nil {
		return tree.Content{}, fmt.Errorf("looking up %s: %w", ref, err)
	}
	doc, err := decode(manifest)
	if err != nil {
		return tree.Content{}, fmt.Errorf("reading %s: %w", ref, err)
	}
	i := slices.IndexFunc(doc.Layers, func(d v1.Descriptor) bool {
		return d.MediaType == "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
	})
	if i < 0 || doc.Layers[i].Size <= 0 || doc.Layers[i].Size > limit {
		return tree.Content{}, manifests.Inputf("%s is not a Helm chart of at most %d MiB; check that it does not name a container image", ref, limit>>20)
	}
	return src.blob(ctx, doc.Layers[i].Digest.String(), doc.Layers[i].Size)
}
