package builder

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/kiln/kiln/builder/internal/containers"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/rootfs"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/component"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/builder/source/registry"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// builtinImages are in the order of image.json.
var builtinImages = []string{
	osimage.APIServer, osimage.ControllerManager, osimage.Scheduler, osimage.Proxy, osimage.Etcd, osimage.CoreDNS, osimage.Pause, osimage.Probe,
}

// containerRequests holds the Debian packages of the images that Kiln makes, by image.
func containerRequests(official map[string]string) map[string]debian.Request {
	requests := map[string]debian.Request{
		// ipset knows "tcp" only from netbase's /etc/protocols, and the mode ipvs depends on it.
		osimage.Proxy: {Packages: []string{"nftables", "iptables", "ipset", "netbase"}},
		osimage.Pause: {Packages: []string{"catatonit"}},
		osimage.Probe: {Packages: []string{"busybox"}},
	}
	maps.DeleteFunc(requests, func(name string, _ debian.Request) bool { return official[name] != "" })
	return requests
}

// containers returns the images that the root carries.
func (s sources) containers(ctx context.Context, in inputs, root *tree.Tree) ([]containers.Image, error) {
	certificates, ok := root.Follow("/etc/ssl/certs/ca-certificates.crt")
	if !ok {
		return nil, manifests.Inputf("the container images need /etc/ssl/certs/ca-certificates.crt; has a layer dropped it?")
	}
	base, err := containers.Base(certificates.Content)
	if err != nil {
		return nil, err
	}
	var all []containers.Image
	addons := slices.DeleteFunc([]string{osimage.MetricsServer, osimage.LocalPath}, func(name string) bool { return in.components[name].Name == "" })
	for _, name := range slices.Concat(builtinImages, addons) {
		if ref, ok := in.official[name]; ok {
			pulled, err := s.pull(ctx, name, ref, in.lock.Images[ref])
			if err != nil {
				return nil, err
			}
			all = append(all, pulled...)
			continue
		}
		spec, err := s.spec(ctx, in, name, base)
		if err != nil {
			return nil, fmt.Errorf("making the %s image: %w", name, err)
		}
		made, err := spec.Make(ctx, s.Cache, s.Arch)
		if err != nil {
			return nil, err
		}
		all = append(all, made)
	}
	for _, ref := range in.preload {
		pulled, err := s.pull(ctx, "", ref, in.lock.Images[ref])
		if err != nil {
			return nil, err
		}
		all = append(all, pulled...)
	}
	return all, nil
}

func (s sources) spec(ctx context.Context, in inputs, name string, base *tree.Tree) (containers.Spec, error) {
	tools, version, err := s.debianLayer(ctx, in, name)
	if err != nil {
		return containers.Spec{}, err
	}
	programs := tree.New()
	switch name {
	case osimage.Pause:
		return containers.Pause(version, tools), nil
	case osimage.Probe:
		return containers.Probe(tools)
	case osimage.CoreDNS:
		c := in.components[component.CoreDNS]
		return containers.CoreDNS("v"+c.Version, base, programs), programs.Add(c.Entries(containers.BinDir, "coredns")...)
	case osimage.MetricsServer, osimage.LocalPath:
		c := in.components[name]
		return containers.Addon(name, "v"+c.Version, base, programs), programs.Add(c.Entries(containers.BinDir, name)...)
	case osimage.Etcd:
		c := in.components[component.Etcd]
		return containers.Server(name, c.Version, base, programs), programs.Add(c.Entries(containers.BinDir, "etcd", "etcdctl", "etcdutl")...)
	}
	// The servers that are one program get one layer.
	c := in.components[component.Kubernetes]
	servers := slices.DeleteFunc([]string{osimage.APIServer, osimage.ControllerManager, osimage.Scheduler, osimage.Proxy},
		func(other string) bool { return c.Programs[other].SHA256 != c.Programs[name].SHA256 })
	stack := []*tree.Tree{base, programs}
	if tools != nil {
		stack = append(stack, tools)
	}
	return containers.Server(name, "v"+c.Version, stack...), programs.Add(c.Entries(containers.BinDir, servers...)...)
}

// debianLayer returns an image's packages, if it has any, and the version of the first.
func (s sources) debianLayer(ctx context.Context, in inputs, name string) (*tree.Tree, string, error) {
	request, ok := containerRequests(nil)[name]
	if !ok {
		return nil, "", nil
	}
	pins, err := debian.Select(in.lock.Packages[s.Arch], request)
	if err != nil {
		return nil, "", err
	}
	key := fmt.Sprintln("container layer", s.identity, request.Packages, pins)
	entries, err := s.Cache.Entries(ctx, key, func(tree.Store) ([]tree.Entry, error) {
		archive := s.archive(s.Arch)
		archive.Progress = s.Progress.Note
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
		return nil, "", err
	}
	t := tree.New()
	first := slices.IndexFunc(pins, func(p debian.Package) bool { return p.Name == request.Packages[0] })
	return t, pins[first].Version, t.Add(entries...)
}

// pull returns the image under each name that its reference gives it.
func (s sources) pull(ctx context.Context, name, ref string, digest cache.Digest) ([]containers.Image, error) {
	s.Progress.Note("pulling " + ref)
	pulled, err := s.registry.Pull(ctx, ref, digest, s.Arch)
	if err != nil {
		return nil, err
	}
	if pulled.Arch != s.Arch {
		return nil, manifests.Inputf("%s is an image for %q and not for %s; name one that has both, or one for %[3]s", ref, pulled.Arch, s.Arch)
	}
	blobs := map[cache.Digest][]tree.Content{}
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
