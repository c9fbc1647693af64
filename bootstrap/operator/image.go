package operator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/inspect"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/builder/osimage"
)

// Image is the image of an upgrade.
type Image struct {
	protocol.Image

	// The rest is set for a file, which nodes get from the rendezvous.
	file  *inspect.Image
	set   oci.Set
	blobs map[string]v1.Descriptor
}

// OpenRegistryImage reads the image with a tag or digest. Nodes will pull it from repository,
// a REGISTRY/NAME, and with a key refuse it unless that signed it.
func OpenRegistryImage(ctx context.Context, src oci.Source, version, repository string, key *cosign.PublicKey) (*Image, error) {
	doc, err := oci.Get(ctx, src, version)
	if err != nil {
		return nil, err
	}
	im := &Image{Image: protocol.Image{Repository: repository, Digest: doc.Digest().String()}}
	if key != nil {
		im.Key = string(key.PEM())
	}
	arches := artifact.Arches(doc)
	if len(arches) == 0 {
		arches = []string{""}
	}
	for _, arch := range arches {
		build, err := artifact.Open(ctx, src, im.Digest, arch, key)
		if err != nil {
			return nil, err
		}
		im.addBuild(build.Config)
	}
	return im, nil
}

// OpenImageFile converts a disk file, unpacking it in the folder scratch if need be. A key signs it.
func OpenImageFile(ctx context.Context, path, scratch string, key *cosign.PrivateKey) (*Image, error) {
	file, err := inspect.Open(ctx, path, scratch)
	if err != nil {
		return nil, err
	}
	im := &Image{file: file, blobs: map[string]v1.Descriptor{}}
	if err := im.convert(ctx, key); err != nil {
		im.Close()
		return nil, err
	}
	return im, nil
}

// Close releases the file.
func (im *Image) Close() {
	if im.file != nil {
		im.file.Close()
	}
}

func (im *Image) convert(ctx context.Context, key *cosign.PrivateKey) error {
	config, err := im.file.Slot(ctx, &im.set)
	if err != nil {
		return err
	}
	entry, err := artifact.AddSlot(&im.set, config, key)
	if err != nil {
		return err
	}
	if im.Digest = entry.Digest.String(); key != nil {
		im.Key = string(key.Public.PEM())
	}
	im.addBuild(config)
	manifest, err := im.set.Manifest(ctx, im.Digest)
	if err != nil {
		return err
	}
	_, blobs, err := manifest.Children()
	for _, d := range append(blobs, im.set.AddBlob(manifest.MediaType, manifest.Data)) {
		im.blobs[d.Digest.String()] = d
	}
	return err
}

func (im *Image) addBuild(c artifact.Config) {
	if len(im.Builds) == 0 {
		im.Kubernetes, im.Etcd = c.Kubernetes, strings.TrimPrefix(c.Contents.Components["etcd"], "v")
		_, im.Hosts = c.Contents.Components["kiln-rendezvous"]
	}
	im.Builds = append(im.Builds, protocol.ImageBuild{
		Arch: c.Arch, RootHash: c.RootHash, Size: c.Files[artifact.Root].Size, Layout: osimage.Version, State: c.Contents.State,
	})
}

// upload sends the rendezvous what it lacks of a file.
func (im *Image) upload(ctx context.Context, to *client.Client, report Reporter) error {
	if im == nil || im.file == nil {
		return nil
	}
	missing, err := to.OfferImage(ctx, protocol.ImageOffer{Digests: slices.Collect(maps.Keys(im.blobs))})
	if err != nil {
		return err
	}
	var (
		mu       sync.Mutex
		progress Uploading
	)
	for _, name := range missing.Digests {
		progress.Total += im.blobs[name].Size
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(3)
	// The rendezvous allows a caller 100 requests a second.
	pace := rate.NewLimiter(80, 300)
	for _, name := range missing.Digests {
		group.Go(func() error {
			if err := pace.Wait(ctx); err != nil {
				return err
			}
			data, err := oci.Read(ctx, &im.set, im.blobs[name], protocol.MaxImageBlob)
			if err != nil {
				return fmt.Errorf("reading the image file again: %w", err)
			}
			if err := to.PutImageBlob(ctx, protocol.ImageBlob{Digest: name, Data: data}); err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			progress.Sent += int64(len(data))
			report.send(progress)
			return nil
		})
	}
	return group.Wait()
}
