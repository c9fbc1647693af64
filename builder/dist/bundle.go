package dist

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln/builder/dist/bundle"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/builder/secureboot"
	"github.com/kiln/kiln/builder/source"
	"github.com/kiln/kiln/builder/source/component"
	"github.com/kiln/kiln/builder/source/registry"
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
	// Signer, Key and Since may be nil.
	Signer *secureboot.Signer
	Key    *cosign.PrivateKey
	Since  *bundle.File
}

// Bundle builds the image, and writes it to a file with all that a site needs to build it again.
func Bundle(ctx context.Context, img manifests.Image, from source.Options, b BundleOptions, file string, t *oci.Transfer) error {
	image := bundle.Entry{Kind: bundle.Image, Repository: "kiln/" + b.Name, Tag: b.Tag}
	project, f, err := source.Open(ctx, img, from)
	if err != nil {
		return err
	}
	// A misspelt name should not be found only after a long build.
	locked, err := lock.Read(filepath.Join(from.Dir, lock.Name))
	if err != nil {
		return err
	}
	further, err := source.LookUpImages(ctx, f, locked, b.Images)
	if err != nil {
		return err
	}
	packed, err := Pack(ctx, img, from, PackOptions{Name: b.Name, Arches: b.Arches, Signer: b.Signer, Key: b.Key, Repository: image.Repository})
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
	return source.Mend(ctx, f.Cache, f.Progress, func() error {
		f.Progress.Phase("Gathering the inputs")
		rest, err := bundleItems(ctx, project, f, b, further)
		if err != nil {
			return err
		}
		f.Progress.Phase("Writing " + file)
		return bundle.Write(ctx, file, bundle.Contents{Items: slices.Concat(items, rest), Since: b.Since, Key: b.Key}, t)
	})
}

// bundleItems returns the inputs, and the container images under their own names.
func bundleItems(ctx context.Context, project source.Project, f source.Fetchers, b BundleOptions, further map[string]lock.Digest) ([]bundle.Item, error) {
	var (
		in    source.Inputs
		files []tree.Content
		named = map[string]tree.Content{}
		err   error
	)
	for _, arch := range b.Arches {
		if in, err = source.Pin(ctx, project, f, arch); err != nil {
			return nil, err
		}
		some, err := source.LockedFiles(ctx, f, in)
		if err != nil {
			return nil, err
		}
		files = append(files, some...)
		for _, name := range component.Own(project.Image, nil) {
			named["bin/"+name+"-"+arch] = in.Components[name].Programs[name]
		}
	}
	if named["bin/kiln"], err = f.Cache.PutFile(b.Kiln); err != nil {
		return nil, err
	}
	if named[bundle.ProjectName], err = projectTar(ctx, f, project.Dir, in, b.Manifest); err != nil {
		return nil, err
	}
	item, err := bundle.InputsItem(files, named)
	if err != nil {
		return nil, err
	}

	items, images := []bundle.Item{item}, maps.Clone(further)
	for _, ref := range in.PulledImages() {
		if !slices.Contains(in.Image.Layers, ref) {
			images[ref] = in.Lock.Images[ref]
		}
	}
	for _, ref := range slices.Sorted(maps.Keys(images)) {
		item, err := containerItem(ctx, f.Registry, ref, images[ref], b.Arches)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", ref, err)
		}
		items = append(items, item)
	}
	return items, nil
}

func containerItem(ctx context.Context, r *registry.Client, ref string, digest lock.Digest, arches []string) (bundle.Item, error) {
	src, err := r.Source(ref)
	if err != nil {
		return bundle.Item{}, err
	}
	root, err := oci.Get(ctx, src, digest.String())
	if err != nil {
		return bundle.Item{}, err
	}
	return bundle.ContainerItem(ref, root, src, arches)
}
