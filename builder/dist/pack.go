// Package dist takes an image to where it is used: as an artifact for a registry, as a bundle, or for network boot.
package dist

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/dist/output"
	"github.com/kiln/kiln/builder/internal/assemble"
	"github.com/kiln/kiln/builder/internal/pack"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/secureboot"
	"github.com/kiln/kiln/builder/source"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// PackOptions say what goes into an artifact.
type PackOptions struct {
	// Name starts the names of the files that are pulled.
	Name string
	// Arches, if empty, are those in the lock, or amd64.
	Arches []string
	// Signer, if not nil, signs the disk for Secure Boot.
	Signer *secureboot.Signer
	// Key, if not nil, signs the artifact, and Repository is the name that the signature states.
	Key        *cosign.PrivateKey
	Repository string
	// Previous are the images that the tag has now. Those for other architectures stay
	// if they were built from the same inputs; Set then lacks their blobs.
	Previous []artifact.Image
}

// Packed is an artifact that is ready to be copied.
type Packed struct {
	// Set holds Index, all that it leads to, and its signature under cosign.Tag.
	Set   *oci.Set
	Index oci.Document
	// Arches are those in Index.
	Arches []string
	spools []*os.File
}

// Close frees the room that the artifact takes in the cache's folder.
func (p *Packed) Close() {
	for _, f := range p.spools {
		_ = f.Close()
	}
}

// Pack builds the image as builder.Build does, and returns it as an artifact.
func Pack(ctx context.Context, img manifests.Image, from source.Options, o PackOptions) (*Packed, error) {
	o.Arches = slices.Compact(slices.Sorted(slices.Values(o.Arches)))
	if len(o.Arches) == 0 {
		locked, err := lock.Read(filepath.Join(from.Dir, lock.Name))
		if err != nil {
			return nil, err
		}
		if o.Arches = locked.Arches(); len(o.Arches) == 0 {
			o.Arches = []string{"amd64"}
		}
	}
	for _, arch := range o.Arches {
		if err := source.CheckArch(arch); err != nil {
			return nil, err
		}
	}
	project, fetchers, err := source.Open(ctx, img, from)
	if err != nil {
		return nil, err
	}
	p := &Packed{}
	err = source.Mend(ctx, from.Cache, from.Progress, func() error {
		p.Close()
		*p = Packed{Set: &oci.Set{}, Arches: o.Arches}
		return p.fill(ctx, project, fetchers, o)
	})
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Packed) fill(ctx context.Context, project source.Project, f source.Fetchers, o PackOptions) (err error) {
	// Each image carries the whole lock, so the first must not be made before the last is pinned.
	for _, arch := range o.Arches[1:] {
		if _, err := source.Pin(ctx, project, f, arch); err != nil {
			return err
		}
	}
	var (
		entries = make([]v1.Descriptor, len(o.Arches))
		in      source.Inputs
	)
	for i, arch := range o.Arches {
		if in, err = source.Pin(ctx, project, f, arch); err != nil {
			return err
		}
		spool, err := namelessFile(f.Cache)
		if err != nil {
			return err
		}
		p.spools = append(p.spools, spool)
		config, err := cut(ctx, in, f, o, p.Set, spool)
		if err != nil {
			return err
		}
		if entries[i], err = artifact.AddManifest(p.Set, config, o.Key); err != nil {
			return err
		}
	}
	for _, old := range o.Previous {
		if slices.Contains(p.Arches, old.Arch) {
			continue
		}
		if now, err := inputsOf(in, old.Arch, o.Signer); err != nil {
			return err
		} else if now != old.Inputs {
			f.Progress.Warn(fmt.Sprintf("the tag's %s image was built from other inputs and is left out; add %[1]s to --arch to have both", old.Arch))
			continue
		}
		p.Set.AddManifest(old.Manifest)
		entries, p.Arches = append(entries, artifact.Entry(old.Manifest, old.Arch)), append(p.Arches, old.Arch)
	}
	slices.Sort(p.Arches)
	if p.Index, err = artifact.AddIndex(p.Set, o.Name, entries, o.Key); err != nil || o.Key == nil {
		return err
	}
	return o.Key.Sign(p.Set, o.Repository, p.Index.Digest())
}

// inputsOf stays the same when the lock gains another architecture.
func inputsOf(in source.Inputs, arch string, signer *secureboot.Signer) (digest.Digest, error) {
	programs := map[string]lock.Digests{}
	for name, c := range in.Lock.Components {
		programs[name+" "+c.Version] = c.Programs[arch]
	}
	text, err := json.Marshal([]any{in.WithoutMirrors(), in.Lock.Kiln, in.Lock.Packages[arch], programs, in.Lock.Images, in.Layers.Digest(), signer.Public()})
	return digest.FromBytes(text), err
}

func namelessFile(c *cache.Cache) (*os.File, error) {
	dir, err := c.TempDir()
	if err != nil {
		return nil, err
	}
	f, err := os.Create(filepath.Join(dir, "spool"))
	return f, errors.Join(err, os.RemoveAll(dir))
}

// cut makes one architecture's image in spool, and adds its chunks to set.
func cut(ctx context.Context, in source.Inputs, f source.Fetchers, o PackOptions, set *oci.Set, spool *os.File) (artifact.Config, error) {
	f.Progress.Phase("Assembling the file tree for " + in.Arch)
	files, err := source.Fetch(ctx, f, in)
	if err != nil {
		return artifact.Config{}, err
	}
	root, err := assemble.Root(ctx, f.Cache, in, files)
	if err != nil {
		return artifact.Config{}, err
	}
	for _, warning := range root.Warnings {
		f.Progress.Warn(warning)
	}

	f.Progress.Phase("Compressing the root")
	squashed, err := assemble.Squash(ctx, f.Cache, in, root, spool)
	if err != nil {
		return artifact.Config{}, err
	}
	bill, err := assemble.SBOM(ctx, f.Cache, in, root)
	if err != nil {
		return artifact.Config{}, err
	}
	f.Progress.Phase("Making the disk and cutting it into chunks")
	d, err := assemble.Disk(ctx, f.Cache, in, root, squashed, o.Signer)
	if err != nil {
		return artifact.Config{}, err
	}
	c := pack.NewCutter(set, spool, squashed.Size())
	c.Name, c.Kubernetes = o.Name, in.Image.Kubernetes
	if c.Contents, err = contentsOf(root.Tree); err != nil {
		return artifact.Config{}, err
	}
	if c.Inputs, err = inputsOf(in, in.Arch, o.Signer); err != nil {
		return artifact.Config{}, err
	}
	if err := errors.Join(c.AddDisk(ctx, d), c.AddBytes(ctx, artifact.SBOM, bill)); err != nil {
		return artifact.Config{}, err
	}

	// The provenance is that of a build of the raw disk.
	raw, err := lock.DigestOf(io.NewSectionReader(d.Image, 0, d.Image.Size))
	if err != nil {
		return artifact.Config{}, err
	}
	provenance, err := assemble.Provenance(in, o.Signer, map[string]lock.Digest{
		o.Name + ".raw":            raw,
		o.Name + output.RootSuffix: cacheDigest(c.Files[artifact.Root].Digest),
		o.Name + output.SBOMSuffix: cacheDigest(c.Files[artifact.SBOM].Digest),
	})
	if err != nil {
		return artifact.Config{}, err
	}
	locked, err := in.Lock.Encode()
	if err != nil {
		return artifact.Config{}, err
	}
	err = errors.Join(c.AddBytes(ctx, artifact.Lock, locked), c.AddBytes(ctx, artifact.Provenance, provenance))
	return c.Config, err
}

func contentsOf(root *tree.Tree) (osimage.Contents, error) {
	e, _ := root.Follow(osimage.ContentsPath)
	data, err := e.Content.ReadAll()
	if err != nil {
		return osimage.Contents{}, err
	}
	return osimage.ParseContents(data)
}
