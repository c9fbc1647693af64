package containerd

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

// ImportFrom gives the running containerd the container images of the OS image that is mounted at dir.
func ImportFrom(ctx context.Context, dir string, image osimage.Contents, o protocol.DesiredState) error {
	missing, err := lacking(ctx, Needed(image, o.Machine).Images)
	if err == nil && len(missing) > 0 {
		images := filepath.Join(dir, osimage.ImagesDir)
		if err = checkLargeLayers(images, missing); err == nil {
			err = storeImages(ctx, images, missing)
		}
		if err == nil {
			err = unpackImages(ctx, images, missing)
		}
	}
	if err == nil {
		err = addNames(ctx, image, o)
	}
	if err != nil {
		return err
	}
	return host.SyncFilesystem(root)
}

// Refs lists the names under which a machine pins an OS image's container images.
func Refs(image osimage.Contents, o protocol.DesiredState) (refs []string) {
	image = Needed(image, o.Machine)
	for _, i := range slices.Concat(image.Images, Rename(image, o.Cluster.ImageRepository).Images) {
		refs = append(refs, i.Ref)
	}
	return slices.Compact(slices.Sorted(slices.Values(refs)))
}

// Unpin leaves those images to the kubelet, which deletes them when nothing uses them and the disk fills.
func Unpin(ctx context.Context, refs []string) error {
	held, err := host.Command{Args: []string{"ctr", "-n", "k8s.io", "images", "list", "--quiet"}}.Output(ctx)
	label, _, _ := strings.Cut(pinned, "=")
	for ref := range strings.FieldsSeq(string(held)) {
		if err == nil && slices.Contains(refs, ref) {
			err = host.Run(ctx, "ctr", "-n", "k8s.io", "images", "label", ref, label+"=")
		}
	}
	return err
}
