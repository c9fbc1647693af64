package assemble

import (
	"context"
	"fmt"
	"slices"

	"github.com/kiln/kiln/builder/internal/containers"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/source"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/component"
	"github.com/kiln/kiln/builder/source/registry"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// builtinImages are in the order of image.json.
var builtinImages = []string{
	osimage.APIServer, osimage.ControllerManager, osimage.Scheduler, osimage.Proxy, osimage.Etcd, osimage.CoreDNS, osimage.Pause, osimage.Probe,
}

// addonComponents are those that the built-in add-ons' images are made of.
var addonComponents = map[string]string{
	osimage.MetricsServer: osimage.MetricsServer, osimage.LocalPath: osimage.LocalPath,
	osimage.MetalLBController: component.MetalLB, osimage.MetalLBSpeaker: component.MetalLB,
}

// containerImages returns the images that the root carries.
func containerImages(ctx context.Context, c *cache.Cache, in source.Inputs, files source.Files, root *tree.Tree) ([]containers.Image, error) {
	certificates, ok := root.Follow("/etc/ssl/certs/ca-certificates.crt")
	if !ok {
		return nil, manifests.Inputf("the container images need /etc/ssl/certs/ca-certificates.crt; has a layer dropped it?")
	}
	base, err := containers.Base(certificates.Content)
	if err != nil {
		return nil, err
	}
	var all []containers.Image
	addons := slices.DeleteFunc([]string{osimage.MetricsServer, osimage.LocalPath, osimage.MetalLBController, osimage.MetalLBSpeaker},
		func(name string) bool { return in.Components[addonComponents[name]].Name == "" })
	for _, name := range slices.Concat(builtinImages, addons) {
		if ref, ok := in.Official[name]; ok {
			pulled, err := underNames(name, ref, files.Images[ref])
			if err != nil {
				return nil, err
			}
			all = append(all, pulled...)
			continue
		}
		spec, err := specOf(name, in.Components, base, files.Tools[name])
		if err != nil {
			return nil, fmt.Errorf("making the %s image: %w", name, err)
		}
		made, err := spec.Make(ctx, c, in.Arch)
		if err != nil {
			return nil, err
		}
		all = append(all, made)
	}
	for _, ref := range in.Preload {
		pulled, err := underNames("", ref, files.Images[ref])
		if err != nil {
			return nil, err
		}
		all = append(all, pulled...)
	}
	return all, nil
}

func specOf(name string, components map[string]component.Obtained, base *tree.Tree, tools source.Tools) (containers.Spec, error) {
	programs := tree.New()
	switch name {
	case osimage.Pause:
		return containers.Pause(tools.Version, tools.Layer), nil
	case osimage.Probe:
		return containers.Probe(tools.Layer)
	case osimage.CoreDNS:
		c := components[component.CoreDNS]
		return containers.CoreDNS("v"+c.Version, base, programs), programs.Add(c.Entries(containers.BinDir, "coredns")...)
	case osimage.MetricsServer, osimage.LocalPath, osimage.MetalLBController, osimage.MetalLBSpeaker:
		c := components[addonComponents[name]]
		return containers.Addon(name, "v"+c.Version, base, programs), programs.Add(c.Entries(containers.BinDir, name)...)
	case osimage.Etcd:
		c := components[component.Etcd]
		return containers.Server(name, c.Version, base, programs), programs.Add(c.Entries(containers.BinDir, "etcd", "etcdctl", "etcdutl")...)
	}
	// The servers that are one program get one layer.
	c := components[component.Kubernetes]
	servers := slices.DeleteFunc([]string{osimage.APIServer, osimage.ControllerManager, osimage.Scheduler, osimage.Proxy},
		func(other string) bool { return c.Programs[other].SHA256 != c.Programs[name].SHA256 })
	stack := []*tree.Tree{base, programs}
	if tools.Layer != nil {
		if err := containers.WrapNft(tools.Layer); err != nil {
			return containers.Spec{}, err
		}
		stack = append(stack, tools.Layer)
	}
	return containers.Server(name, "v"+c.Version, stack...), programs.Add(c.Entries(containers.BinDir, servers...)...)
}

// underNames returns the image under each name that its reference gives it.
func underNames(name, ref string, pulled registry.Pulled) ([]containers.Image, error) {
	blobs := map[lock.Digest][]tree.Content{}
	for digest, blob := range pulled.Blobs {
		blobs[digest] = []tree.Content{blob}
	}
	refs, err := registry.Names(ref)
	var named []containers.Image
	for _, ref := range refs {
		named = append(named, containers.Image{Name: name, Ref: ref, Root: pulled.Root, Blobs: blobs})
	}
	return named, err
}
