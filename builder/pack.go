package builder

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

	"github.com/kiln/kiln/builder/internal/sbom"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/builder/rootfs/squashfs"
	"github.com/kiln/kiln/manifests"
)

// PackOptions say what goes into an artifact.
type PackOptions struct {
	// Name starts the names of the files that are pulled.
	Name string
	// Arches, if empty, are those in the lock, or amd64. Options.Arch is not used.
	Arches []string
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

// Pack builds the image as Build does, and returns it as an artifact.
func Pack(ctx context.Context, img manifests.Image, o Options, po PackOptions) (*Packed, error) {
	arches := slices.Compact(slices.Sorted(slices.Values(po.Arches)))
	if len(arches) == 0 {
		locked, err := lock.Read(filepath.Join(o.Dir, lock.Name))
		if err != nil {
			return nil, err
		}
		if arches = locked.Arches(); len(arches) == 0 {
			arches = []string{"amd64"}
		}
	}
	builds := make([]sources, len(arches))
	for i, arch := range arches {
		var err error
		o.Arch = arch
		if builds[i], err = newSources(ctx, img, o); err != nil {
			return nil, err
		}
	}
	p := &Packed{}
	err := builds[0].mend(ctx, func() error {
		p.Close()
		*p = Packed{Set: &oci.Set{}, Arches: arches}
		return p.fill(ctx, builds, po)
	})
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Packed) fill(ctx context.Context, builds []sources, po PackOptions) (err error) {
	// Each image carries the whole lock, so the first must not be made before the last is pinned.
	for _, s := range builds[1:] {
		if _, err := s.settle(ctx); err != nil {
			return err
		}
	}
	var (
		entries = make([]v1.Descriptor, len(builds))
		in      inputs
	)
	for i, s := range builds {
		if in, err = s.settle(ctx); err != nil {
			return err
		}
		config, err := p.build(ctx, s, in, po.Name)
		if err != nil {
			return err
		}
		if entries[i], err = artifact.AddManifest(p.Set, config, po.Key); err != nil {
			return err
		}
	}
	for _, old := range po.Previous {
		if slices.Contains(p.Arches, old.Arch) {
			continue
		}
		if now, err := builds[0].inputsOf(in, old.Arch); err != nil {
			return err
		} else if now != old.Inputs {
			builds[0].Progress.Warn(fmt.Sprintf("the tag's %s image was built from other inputs and is left out; add %[1]s to --arch to have both", old.Arch))
			continue
		}
		p.Set.AddManifest(old.Manifest)
		entries, p.Arches = append(entries, artifact.Entry(old.Manifest, old.Arch)), append(p.Arches, old.Arch)
	}
	slices.Sort(p.Arches)
	if p.Index, err = artifact.AddIndex(p.Set, po.Name, entries, po.Key); err != nil || po.Key == nil {
		return err
	}
	return po.Key.Sign(p.Set, po.Repository, p.Index.Digest())
}

// inputsOf stays the same when the lock gains another architecture.
func (s sources) inputsOf(in inputs, arch string) (digest.Digest, error) {
	programs := map[string]lock.Digests{}
	for name, c := range in.lock.Components {
		programs[name+" "+c.Version] = c.Programs[arch]
	}
	text, err := json.Marshal([]any{s.withoutMirrors(), in.lock.Kiln, in.lock.Packages[arch], programs, in.lock.Images, in.layers.Digest(), s.signing()})
	return digest.FromBytes(text), err
}

// build makes one architecture's image in a nameless file.
func (p *Packed) build(ctx context.Context, s sources, in inputs, name string) (artifact.Config, error) {
	s.Progress.Phase("Assembling the file tree for " + s.Arch)
	root, err := s.assemble(ctx, in)
	if err != nil {
		return artifact.Config{}, err
	}
	for _, warning := range root.Warnings {
		s.Progress.Warn(warning)
	}
	dir, err := s.Cache.TempDir()
	if err != nil {
		return artifact.Config{}, err
	}
	f, err := os.Create(filepath.Join(dir, "spool"))
	if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
		return artifact.Config{}, err
	}
	p.spools = append(p.spools, f)

	s.Progress.Phase("Compressing the root")
	at := newest(in.lock.Packages[s.Arch])
	size, err := squashfs.Write(ctx, f, root.Tree.Entries(), squashfs.Options{Time: at, Cache: s.Cache})
	if err != nil {
		return artifact.Config{}, err
	}
	bill, err := sbom.CycloneDX(ctx, s.Cache, sbom.Image{Lock: in.lock, Arch: s.Arch, Root: root.Tree, Time: at})
	if err != nil {
		return artifact.Config{}, err
	}
	s.Progress.Phase("Making the disk and cutting it into chunks")
	d, err := s.disk(ctx, root, io.NewSectionReader(f, 0, size), at)
	if err != nil {
		return artifact.Config{}, err
	}
	c := newCutter(p.Set, f, size)
	c.Name, c.Kubernetes = name, s.img.Kubernetes
	if c.Contents, err = contentsOf(root.Tree); err != nil {
		return artifact.Config{}, err
	}
	if c.Inputs, err = s.inputsOf(in, s.Arch); err != nil {
		return artifact.Config{}, err
	}
	if err := errors.Join(c.addDisk(ctx, d), c.addBytes(ctx, artifact.SBOM, bill)); err != nil {
		return artifact.Config{}, err
	}

	// The provenance is that of a build of the raw disk.
	raw, err := digestOf(io.NewSectionReader(d.Image, 0, d.Image.Size))
	if err != nil {
		return artifact.Config{}, err
	}
	provenance, err := s.provenance(in, record{Files: map[string]written{
		name + ".raw":     {SHA256: raw},
		name + rootSuffix: {SHA256: cacheDigest(c.Files[artifact.Root].Digest)},
		name + sbomSuffix: {SHA256: cacheDigest(c.Files[artifact.SBOM].Digest)},
	}})
	if err != nil {
		return artifact.Config{}, err
	}
	locked, err := in.lock.Encode()
	if err != nil {
		return artifact.Config{}, err
	}
	err = errors.Join(c.addBytes(ctx, artifact.Lock, locked), c.addBytes(ctx, artifact.Provenance, provenance))
	return c.Config, err
}
