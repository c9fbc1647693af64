package containerd

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/builder/osimage"
)

// largeLayers are those that containerd takes on trust.
func largeLayers(dir string, images []osimage.Container) ([]osimage.Layer, error) {
	layers, err := osimage.ExportUpTo(io.Discard, dir, images, 0)
	return slices.DeleteFunc(layers, func(l osimage.Layer) bool { return l.Size <= largeLayer }), err
}

// checkLargeLayers hashes them, unless dm-verity checks every read from dir.
func checkLargeLayers(dir string, images []osimage.Container) error {
	if len(host.BelowVerity(dir)) > 0 {
		return nil
	}
	layers, err := largeLayers(dir, images)
	if err != nil {
		return err
	}
	slog.Info("hashing container images, for want of dm-verity", "layers", len(layers))
	var all errgroup.Group
	for _, layer := range layers {
		all.Go(func() error { return checkLayer(layer) })
	}
	return all.Wait()
}

func checkLayer(layer osimage.Layer) error {
	sum := sha256.New()
	for _, part := range layer.Parts {
		f, err := os.Open(part)
		if err != nil {
			return err
		}
		_, err = io.Copy(sum, f)
		if f.Close(); err != nil {
			return err
		}
	}
	if got := fmt.Sprintf("sha256:%x", sum.Sum(nil)); got != layer.Digest {
		return fmt.Errorf("the layer %s is damaged: its digest is %s", layer.Digest, got)
	}
	return nil
}
