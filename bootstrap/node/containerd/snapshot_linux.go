package containerd

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/builder/osimage"
)

// snapshot is a layer on top of others. containerd unpacks no layer whose snapshot it finds by name.
type snapshot struct {
	name, parent string
	layer        osimage.Layer
}

// stack names the snapshots of an image's layers, as far as the last large one.
// The names are the OCI image specification's chain IDs.
func stack(layers []osimage.Layer) (all []snapshot) {
	var parent string
	var worthwhile int
	for i, layer := range layers {
		name := layer.Digest
		if parent != "" {
			name = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(parent+" "+layer.Digest)))
		}
		all, parent = append(all, snapshot{name, parent, layer}), name
		if layer.Size > largeLayer {
			worthwhile = i + 1
		}
	}
	return all[:worthwhile]
}

func snapshots(ctx context.Context, args ...string) ([]byte, error) {
	return host.Command{Args: append([]string{"ctr", "-n", "k8s.io", "snapshots"}, args...)}.Output(ctx)
}

// unpackAhead makes the snapshots of the large layers of Kiln's own images. containerd would spend
// most of a first import on hashing them, which dm-verity has just done. It returns those that exist, also
// after a failure: containerd keeps them until they are released, and a run that was cut short has released none.
func unpackAhead(ctx context.Context, images []osimage.Container) (toRelease []string, err error) {
	var wanted []snapshot
	for _, image := range images {
		layers, err := osimage.OwnLayers(osimage.ImagesDir, image)
		if err != nil {
			return nil, err
		}
		wanted = append(wanted, stack(layers)...)
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	list, err := snapshots(ctx, "list")
	if err != nil {
		return nil, err
	}
	held := strings.Fields(string(list))
	for _, s := range wanted {
		if slices.Contains(toRelease, s.name) {
			continue
		}
		if slices.Contains(held, s.name) {
			toRelease = append(toRelease, s.name)
			continue
		}
		if slices.Contains(held, s.draft()) {
			if _, err := snapshots(ctx, "remove", s.draft()); err != nil {
				return toRelease, err
			}
		}
		if err := s.make(ctx); err != nil {
			_, errRemove := snapshots(context.WithoutCancel(ctx), "remove", s.draft())
			return toRelease, fmt.Errorf("unpacking the layer %s: %w", s.layer.Digest, errors.Join(err, errRemove))
		}
		slog.Debug("unpacked the layer " + s.layer.Digest)
		toRelease = append(toRelease, s.name)
	}
	return toRelease, nil
}

func (s snapshot) draft() string { return "kiln-" + s.name }

func (s snapshot) make(ctx context.Context) error {
	mounts, err := snapshots(ctx, "prepare", "--mounts", s.draft(), s.parent)
	if err != nil {
		return err
	}
	dir, err := writableDir(mounts)
	if err != nil {
		return err
	}
	if err := extract(dir, s.layer.Parts); err != nil {
		return err
	}
	// Only a first import can start over after a power cut.
	if !host.Exists(importing) {
		if err := host.SyncFilesystem(dir); err != nil {
			return err
		}
	}
	_, err = snapshots(ctx, "commit", s.name, s.draft())
	return err
}

// writableDir finds where the overlay snapshotter keeps a snapshot's own files.
func writableDir(ctrMounts []byte) (string, error) {
	var mounts []struct {
		Type, Source string
		Options      []string
	}
	if err := json.Unmarshal(ctrMounts, &mounts); err != nil {
		return "", fmt.Errorf("reading a snapshot's mounts: %w", err)
	}
	if len(mounts) == 1 {
		if mounts[0].Type == "bind" {
			return mounts[0].Source, nil
		}
		for _, option := range mounts[0].Options {
			if dir, ok := strings.CutPrefix(option, "upperdir="); ok {
				return dir, nil
			}
		}
	}
	return "", fmt.Errorf("a snapshot is no plain folder: %v", mounts)
}

// release leaves snapshots to the images that name them, so that they go when those do.
func release(ctx context.Context, names []string) error {
	errs := make([]error, len(names))
	var all sync.WaitGroup
	for i, name := range names {
		all.Go(func() { _, errs[i] = snapshots(ctx, "label", name, "containerd.io/gc.root=") })
	}
	all.Wait()
	return errors.Join(errs...)
}
