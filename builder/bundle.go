package builder

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/builder/dist/bundle"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/component"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// BundleOptions say what goes into a bundle besides the image's inputs.
type BundleOptions struct {
	// Name and Tag name the image, which is built for Arches as by Pack.
	Name, Tag string
	Arches    []string
	// Manifest is the text of cluster.yaml, and Kiln the path of the kiln that the site will run.
	Manifest []byte
	Kiln     string
	// Images are references to further container images and charts.
	Images []string
	// Key and Since may be nil.
	Key   *cosign.PrivateKey
	Since *bundle.File
}

// Bundle builds the image, and writes it to a file with all that a site needs to build it again.
func Bundle(ctx context.Context, img manifests.Image, o Options, b BundleOptions, file string, t *oci.Transfer) error {
	image := bundle.Entry{Kind: bundle.Image, Repository: "kiln/" + b.Name, Tag: b.Tag}
	o.Arch = "amd64"
	s, err := newSources(ctx, img, o)
	if err != nil {
		return err
	}
	// A misspelt name should not be found only after a long build.
	locked, err := lock.Read(filepath.Join(o.Dir, lock.Name))
	if err != nil {
		return err
	}
	further := imagePins{sources: s, was: locked.Images, used: map[string]cache.Digest{}}
	further.Locked = false // They are no lock matter.
	for _, ref := range b.Images {
		if _, err := further.digest(ctx, ref); err != nil {
			return err
		}
	}
	packed, err := Pack(ctx, img, o, PackOptions{Name: b.Name, Arches: b.Arches, Key: b.Key, Repository: image.Repository})
	if err != nil {
		return err
	}
	defer packed.Close()
	items := []bundle.Item{{Entry: image, Root: packed.Index, Source: packed.Set}}
	if b.Key != nil {
		signature := bundle.Item{Entry: image, Source: packed.Set}
		signature.Kind, signature.Tag = bundle.Signature, cosign.Tag(packed.Index.Digest())
		if signature.Root, err = packed.Set.Manifest(ctx, signature.Tag); err != nil {
			return err
		}
		items = append(items, signature)
	}
	b.Arches = packed.Arches
	return s.mend(ctx, func() error {
		s.Progress.Phase("Gathering the inputs")
		rest, err := s.bundleItems(ctx, b, further.used)
		if err != nil {
			return err
		}
		s.Progress.Phase("Writing " + file)
		return bundle.Write(ctx, file, bundle.Contents{Items: slices.Concat(items, rest), Since: b.Since, Key: b.Key}, t)
	})
}

// bundleItems returns the inputs, and the container images under their own names.
func (s sources) bundleItems(ctx context.Context, b BundleOptions, further map[string]cache.Digest) ([]bundle.Item, error) {
	var (
		in    inputs
		files []tree.Content
		named = map[string]tree.Content{}
		err   error
	)
	for _, s.Arch = range b.Arches {
		if in, err = s.settle(ctx); err != nil {
			return nil, err
		}
		some, err := s.lockedFiles(ctx, in)
		if err != nil {
			return nil, err
		}
		files = append(files, some...)
		named["bin/"+component.Boot+"-"+s.Arch] = in.components[component.Boot].Programs[component.Boot]
	}
	if named["bin/kiln"], err = s.Cache.PutFile(b.Kiln); err != nil {
		return nil, err
	}
	if named[bundle.ProjectName], err = s.project(ctx, in, b.Manifest); err != nil {
		return nil, err
	}
	item, err := bundle.InputsItem(files, named)
	if err != nil {
		return nil, err
	}

	items, images := []bundle.Item{item}, maps.Clone(further)
	for _, ref := range s.pulled(in) {
		if !slices.Contains(s.img.Layers, ref) {
			images[ref] = in.lock.Images[ref]
		}
	}
	for _, ref := range slices.Sorted(maps.Keys(images)) {
		item, err := s.containerItem(ctx, ref, images[ref], b.Arches)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", ref, err)
		}
		items = append(items, item)
	}
	return items, nil
}

func (s sources) containerItem(ctx context.Context, ref string, digest cache.Digest, arches []string) (bundle.Item, error) {
	src, err := s.registry.Source(ref)
	if err != nil {
		return bundle.Item{}, err
	}
	root, err := oci.Get(ctx, src, digest.String())
	if err != nil {
		return bundle.Item{}, err
	}
	return bundle.ContainerItem(ref, root, src, arches)
}

// pulled lists the lock's images, but for those that only bring a component's programs.
func (s sources) pulled(in inputs) []string {
	images := maps.Clone(in.lock.Images)
	for _, replacement := range s.img.Components {
		for _, arch := range []string{"amd64", "arm64"} {
			if ref := replacement.For(arch).OCI; !slices.Contains(in.preload, ref) && !slices.Contains(s.img.Layers, ref) {
				delete(images, ref)
			}
		}
	}
	return slices.Sorted(maps.Keys(images))
}

// lockedFiles are all that a build for s.Arch asks of Options.From.
func (s sources) lockedFiles(ctx context.Context, in inputs) ([]tree.Content, error) {
	pins := in.lock.Packages[s.Arch]
	files := make([]tree.Content, len(pins))
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, p := range pins {
		group.Go(func() (err error) {
			if files[i], err = s.archive(s.Arch).Fetch(running, p); err != nil {
				err = fmt.Errorf("package %s: %w", p, err)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, c := range in.components {
		files = append(files, c.Inputs()...)
	}
	for _, ref := range s.pulled(in) {
		image, err := s.registry.Pull(ctx, ref, in.lock.Images[ref], s.Arch)
		if err != nil {
			return nil, err
		}
		files = slices.AppendSeq(files, maps.Values(image.Blobs))
	}
	return files, nil
}
