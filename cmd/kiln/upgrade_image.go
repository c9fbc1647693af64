package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/inspect"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// imageFlags say where the image of an upgrade is, and who must have signed it.
type imageFlags struct {
	registry                 registryFlags
	key, signKey, repository string
}

func (f *imageFlags) add(cmd *cobra.Command) {
	f.registry.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.key, "key", "", "have every node refuse an image in a registry that this public key `file` did not sign")
	flags.StringVar(&f.signKey, "sign", "", "sign an image file with this cosign key `file`, for nodes that take only signed images")
	flags.StringVar(&f.repository, "repository", "", "the `REGISTRY/NAME` by which nodes reach the image, if it is another")
}

// targetImage is the image of an upgrade.
type targetImage struct {
	Image protocol.Image
	// Contents is that of the first of Image.Builds.
	Contents osimage.Contents

	// The rest is set for a file.
	file  *inspect.Image
	set   oci.Set
	blobs map[string]v1.Descriptor
}

// open takes what looks like a path for one, so that a slip is not sent to a registry.
func (f imageFlags) open(cmd *cobra.Command, arg string) (*targetImage, error) {
	limitMemory()
	t := &targetImage{}
	ref, err := oci.ParseReference(arg)
	if _, missing := os.Stat(arg); missing == nil || err != nil && !strings.ContainsAny(arg, ":@") || strings.HasPrefix(arg, ".") {
		err = t.readFile(cmd, f, arg)
	} else if err == nil {
		err = t.readRegistry(cmd, f, ref)
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close releases the file.
func (t *targetImage) Close() {
	if t.file != nil {
		t.file.Close()
	}
}

func (t *targetImage) addBuild(c artifact.Config) error {
	if c.Contents.State == 0 {
		return manifests.Inputf("the Kiln that built this image cannot go back from a failed upgrade; build it again with this one")
	}
	if len(t.Image.Builds) == 0 {
		t.Contents, t.Image.Kubernetes, t.Image.Etcd = c.Contents, c.Kubernetes, strings.TrimPrefix(c.Contents.Components["etcd"], "v")
	}
	t.Image.Builds = append(t.Image.Builds, protocol.ImageBuild{
		Arch: c.Arch, RootHash: c.RootHash, Size: c.Files[artifact.Root].Size, Layout: osimage.Version, State: c.Contents.State,
	})
	return nil
}

func (t *targetImage) readRegistry(cmd *cobra.Command, f imageFlags, ref oci.Reference) error {
	if f.signKey != "" {
		return manifests.Inputf("--sign is for an image file; an image in a registry is signed by kiln push --key")
	}
	if t.Image.Repository = ref.Name(); f.repository != "" {
		if other, err := oci.ParseReference(f.repository); err != nil || other.Name() != f.repository {
			return manifests.Inputf("--repository takes REGISTRY/NAME, with no tag or digest")
		}
		t.Image.Repository = f.repository
	}
	key, err := loadPublicKey(cmd, f.key)
	if err != nil {
		return err
	} else if key != nil {
		t.Image.Key = string(key.PEM())
	}
	repository, err := f.registry.open(cmd, ref)
	if err != nil {
		return err
	}
	doc, err := oci.Get(cmd.Context(), repository, ref.Version())
	if err != nil {
		return err
	}
	t.Image.Digest = doc.Digest().String()
	arches := slices.DeleteFunc([]string{"amd64", "arm64"}, func(arch string) bool { return !lists(doc, arch) })
	if len(arches) == 0 {
		arches = []string{""}
	}
	for _, arch := range arches {
		im, err := artifact.Open(cmd.Context(), repository, t.Image.Digest, arch, key)
		if err == nil {
			err = t.addBuild(im.Config)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *targetImage) readFile(cmd *cobra.Command, f imageFlags, path string) error {
	if f.key != "" || f.repository != "" || f.registry != (registryFlags{}) {
		return manifests.Inputf("%s is a file, which has no signature and no registry; leave out their flags, or sign it with --sign", path)
	}
	key, err := loadPrivateKey(cmd, f.signKey)
	if err != nil {
		return err
	} else if key != nil {
		t.Image.Key = string(key.Public.PEM())
	}
	if t.file, err = inspect.Open(cmd.Context(), path, os.TempDir()); err != nil {
		return err
	}
	config, err := t.file.Slot(cmd.Context(), &t.set)
	if err != nil {
		return err
	}
	entry, err := artifact.AddSlot(&t.set, config, key)
	if err != nil {
		return err
	}
	t.Image.Digest = entry.Digest.String()
	manifest, err := t.set.Manifest(cmd.Context(), t.Image.Digest)
	if err != nil {
		return err
	}
	_, blobs, err := manifest.Children()
	t.blobs = map[string]v1.Descriptor{}
	for _, d := range append(blobs, t.set.AddBlob(manifest.MediaType, manifest.Data)) {
		t.blobs[d.Digest.String()] = d
	}
	return cmp.Or(err, t.addBuild(config))
}

// offer sends the rendezvous what it lacks of a file.
func (t *targetImage) offer(ctx context.Context, to *client.Client) error {
	if t.file == nil {
		return nil
	}
	missing, err := to.OfferImage(ctx, protocol.ImageOffer{Digests: slices.Collect(maps.Keys(t.blobs))})
	if err != nil {
		return err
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
			data, err := oci.Read(ctx, &t.set, t.blobs[name], protocol.MaxImageBlob)
			if err != nil {
				return fmt.Errorf("reading the image file again: %w", err)
			}
			return to.PutImageBlob(ctx, protocol.ImageBlob{Digest: name, Data: data})
		})
	}
	return group.Wait()
}
