// Package rootfs puts packages, components, layers and the manifest's own files
// together into the tree of an image's root. What Debian's install scripts would have
// done is declared by the layers, or else read from the scripts.
package rootfs

import (
	"context"
	"errors"
	"slices"

	"github.com/kiln/kiln/builder/internal/grub"
	"github.com/kiln/kiln/builder/internal/kmod"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// generated is the origin of the files that this package writes.
const generated = "Kiln"

// Input is everything that a root is made of.
type Input struct {
	Cache  *cache.Cache
	Image  manifests.Image
	Arch   string
	Layers layers.Set
	// Packages are those that Request selects.
	Packages   []debian.Unpacked
	Components []tree.Entry
	// Accounts are the lock's.
	Accounts lock.Accounts
}

// Root is the root's tree, and the parts of its packages that go on the ESP instead.
type Root struct {
	Tree *tree.Tree
	// Release is the kernel's, as uname -r gives it.
	Release              string
	Kernel, Stub, Loader tree.Content
	// GRUB is empty for an image that only UEFI starts.
	GRUB grub.Files
	// Intel and AMD are the processors' microcode.
	Intel, AMD []tree.Content
	Warnings   []string
}

// Request returns the Debian packages that a root needs.
func Request(set layers.Set, image manifests.Image, arch string) debian.Request {
	r := debian.Request{Packages: slices.Clone(image.Packages), Without: map[string][]string{}}
	for _, l := range set {
		r.Packages = append(r.Packages, l.PackagesOn(arch)...)
		for name, waived := range l.Without {
			r.Without[name] = append(r.Without[name], waived...)
		}
	}
	slices.Sort(r.Packages)
	r.Packages = slices.Compact(r.Packages)
	return r
}

// Build returns the root. Layers win over packages, and the manifest's files over both.
func Build(ctx context.Context, in Input) (Root, error) {
	t := tree.New()
	root, debs := Root{Tree: t}, newInstallation(t, in)
	for _, step := range []func() error{
		func() error { return addPackages(t, in.Packages, in.Layers, debs.listed) },
		func() error { return root.takeBootFiles(in.Arch) },
		func() error { return markRelease(t, in.Packages) },
		func() error { return t.Add(in.Components...) },
		func() error { return addLayers(t, in.Layers) },
		func() error { return dropDefaults(t, in.Image.WithoutDefaults) },
		func() error { return debs.configure(nil) },
		func() error { return addAccounts(t, in.Layers, debs.system.Accounts) },
		func() error { return addFiles(t, in.Image.Files) },
		// The manifest's files may declare accounts too.
		func() error { return addSysusers(t, debs.system.Accounts) },
		root.takeMicrocode,
		func() error { return openChrony(t) },
		func() error { return addUnits(t, in.Layers) },
		debs.enableUnits,
		debs.keepOwners,
		func() error { return addCertificates(t, in.Image.CACertificates) },
		func() error { return addStatus(t, in.Packages, statusPath, "/usr/share/kiln/dpkg-status") },
		func() error { return kmod.Index(ctx, t, in.Cache) },
		func() error { return addModules(t, root.Release, in.Image) },
		func() error { return addSysctl(t, in.Image.Sysctl) },
		func() error { return checkHidden(t) },
	} {
		if err := step(); err != nil {
			return Root{}, explain(err)
		}
	}
	root.Warnings = append(debs.warnings(), jobWarnings(t, debs.listed)...)
	return root, nil
}

func explain(err error) error {
	if _, ok := errors.AsType[*tree.ConflictError](err); ok && !errors.Is(err, manifests.ErrInput) {
		return manifests.Inputf("%w; leave one of them out, or use another path", err)
	}
	return err
}

func file(name string, content []byte) tree.Entry {
	return tree.Entry{Path: name, Mode: 0o644, Content: tree.Bytes(content), Origin: generated}
}

func symlink(name, target, origin string) tree.Entry {
	return tree.Entry{Path: name, Kind: tree.Symlink, Mode: 0o777, Target: target, Origin: origin}
}

func isFile(e tree.Entry) bool { return e.Kind == tree.File || e.Kind == tree.Hardlink }

// maxText bounds the configuration files that are read into memory.
const maxText = 16 << 20

func readText(t *tree.Tree, name string) (string, error) {
	e, ok := t.Follow(name)
	if !ok || !isFile(e) || e.Content.Size > maxText {
		return "", manifests.Inputf("the image needs %s, a file of at most %d MiB; has a layer dropped or replaced it?", name, maxText>>20)
	}
	b, err := e.Content.ReadAll()
	return string(b), err
}
