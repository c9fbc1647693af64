package source

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/builder/internal/rootfs"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/builder/source/registry"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// Files are the content of the inputs that are only pinned in Inputs.
type Files struct {
	// Packages are those of the root.
	Packages []debian.Unpacked
	// Tools are the Debian parts of the container images that Kiln makes, by osimage's names.
	Tools map[string]Tools
	// Images are by reference.
	Images map[string]registry.Pulled
}

// Tools are a container image's Debian packages, as a layer.
type Tools struct {
	Layer *tree.Tree
	// Version is that of the first package.
	Version string
}

// containerRequests holds the Debian packages of the images that Kiln makes, by image.
func containerRequests(official map[string]string) map[string]debian.Request {
	requests := map[string]debian.Request{
		// ipset knows "tcp" only from netbase's /etc/protocols, and the mode ipvs depends on it.
		// dash and mawk run the script in front of nft.
		osimage.Proxy: {Packages: []string{"nftables", "iptables", "ipset", "netbase", "dash", "mawk"}},
		osimage.Pause: {Packages: []string{"catatonit"}},
		osimage.Probe: {Packages: []string{"busybox"}},
	}
	maps.DeleteFunc(requests, func(name string, _ debian.Request) bool { return official[name] != "" })
	return requests
}

// Fetch gets the packages and the container images that the lock names.
func Fetch(ctx context.Context, f Fetchers, in Inputs) (Files, error) {
	files, archive := Files{Tools: map[string]Tools{}, Images: map[string]registry.Pulled{}}, f.debian(in.Arch)
	pins, err := debian.Select(in.Lock.Packages[in.Arch], rootfs.Request(in.Layers, in.Image, in.Arch))
	if err != nil {
		return Files{}, err
	}
	archive.Count = f.Progress.Count
	if files.Packages, err = archive.Unpack(ctx, pins); err != nil {
		return Files{}, err
	}
	archive.Progress, archive.Count = f.Progress.Note, nil
	requests := containerRequests(in.Official)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if files.Tools[name], err = fetchTools(ctx, archive, f.Identity, in.Lock.Packages[in.Arch], requests[name]); err != nil {
			return Files{}, fmt.Errorf("making the %s image: %w", name, err)
		}
	}
	for _, ref := range in.carriedImages() {
		f.Progress.Note("pulling " + ref)
		if files.Images[ref], err = f.Registry.Pull(ctx, ref, in.Lock.Images[ref], in.Arch); err != nil {
			return Files{}, err
		}
		if arch := files.Images[ref].Arch; arch != in.Arch {
			return Files{}, manifests.Inputf("%s is an image for %q and not for %s; name one that has both, or one for %[3]s", ref, arch, in.Arch)
		}
	}
	return files, nil
}

func fetchTools(ctx context.Context, archive *debian.Archive, identity lock.Digest, locked []lock.Package, request debian.Request) (Tools, error) {
	pins, err := debian.Select(locked, request)
	if err != nil {
		return Tools{}, err
	}
	// A pin prints as its name and version, which all architectures share.
	key := fmt.Sprintf("container layer %s %q %#v", identity, request.Packages, pins)
	entries, err := archive.Download.Cache.Entries(ctx, key, func(tree.Store) ([]tree.Entry, error) {
		unpacked, err := archive.Unpack(ctx, pins)
		if err != nil {
			return nil, err
		}
		t, err := rootfs.Container(unpacked, request.Packages...)
		if err != nil {
			return nil, err
		}
		return t.Entries()[1:], nil
	})
	if err != nil {
		return Tools{}, err
	}
	t := tree.New()
	first := slices.IndexFunc(pins, func(p lock.Package) bool { return p.Name == request.Packages[0] })
	return Tools{t, pins[first].Version}, t.Add(entries...)
}

// PulledImages lists the lock's images, but for those that only bring a component's programs.
func (in Inputs) PulledImages() []string {
	images := maps.Clone(in.Lock.Images)
	for _, replacement := range in.Image.Components {
		for _, arch := range []string{"amd64", "arm64"} {
			if ref := replacement.For(arch).OCI; !slices.Contains(in.Preload, ref) && !slices.Contains(in.Image.Layers, ref) {
				delete(images, ref)
			}
		}
	}
	return slices.Sorted(maps.Keys(images))
}

// LockedFiles are all that a build asks of Options.From.
func LockedFiles(ctx context.Context, f Fetchers, in Inputs) ([]tree.Content, error) {
	pins := in.Lock.Packages[in.Arch]
	files := make([]tree.Content, len(pins))
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, p := range pins {
		group.Go(func() (err error) {
			if files[i], err = f.debian(in.Arch).Fetch(running, p); err != nil {
				err = fmt.Errorf("package %s: %w", p, err)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, c := range in.Components {
		files = append(files, c.Inputs()...)
	}
	for _, ref := range in.PulledImages() {
		image, err := f.Registry.Pull(ctx, ref, in.Lock.Images[ref], in.Arch)
		if err != nil {
			return nil, err
		}
		files = slices.AppendSeq(files, maps.Values(image.Blobs))
	}
	return files, nil
}
