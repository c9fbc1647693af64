package builder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/internal/stage"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/source/cache"
)

// lockSuffix keeps a pull into a project's folder from replacing that project's lock.
const lockSuffix = "." + lock.Name

// Unpacker turns an artifact into files. Its chunks stay in the cache, so a later
// pull fetches only those that are new.
type Unpacker struct {
	Image    artifact.Image
	Cache    *cache.Cache
	Transfer *oci.Transfer
	Progress Progress
}

// Unpack writes what Build wrote, and the lock.
func (u Unpacker) Unpack(ctx context.Context, t Target) (Result, error) {
	r, err := u.publish(ctx, t.Dir, func(out *stage.Dir) ([]*os.File, error) { return u.write(ctx, t, out) })
	if err != nil {
		return Result{}, err
	}
	result := u.Progress.report(r, t, false)
	name := t.Name + lockSuffix
	result.Files = slices.Insert(result.Files, len(result.Files)-1, File{filepath.Join(t.Dir, name), r.Files[name].Size, r.Files[name].SHA256})
	return result, nil
}

func (u Unpacker) write(ctx context.Context, t Target, out *stage.Dir) ([]*os.File, error) {
	contents, err := u.fetch(ctx, slices.Sorted(maps.Keys(u.Image.Files)))
	if err != nil {
		return nil, err
	}
	root, err := out.Create(t.Name + rootSuffix)
	if err == nil {
		err = u.cached().Fetch(ctx, &oci.Transfer{}, artifact.Root, root)
	}
	if err != nil {
		return nil, err
	}
	d, err := bootOnly(u.Image.Config, contents)
	if err != nil {
		return nil, err
	}
	d.Parts.Root, d.Image.Size = io.NewSectionReader(root, 0, d.Boot.RootSize), u.Image.Disk.Size
	for _, e := range u.Image.Disk.Extents {
		if e.File == artifact.Root {
			d.Image.Put(e.Offset, d.Parts.Root)
		} else {
			d.Image.PutBytes(e.Offset, contents[e.File])
		}
	}
	files, err := u.Progress.writeFormats(ctx, d, t, out)
	if err != nil {
		return nil, err
	}
	for name, suffix := range map[string]string{artifact.SBOM: sbomSuffix, artifact.Provenance: provenanceSuffix, artifact.Lock: lockSuffix} {
		f, err := create(out, t.Name+suffix, contents[name])
		if err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	return append(files, root), nil
}

// publish puts the files that write makes into a folder, with their checksums, all or none.
func (u Unpacker) publish(ctx context.Context, dir string, write func(*stage.Dir) ([]*os.File, error)) (record, error) {
	r := record{Files: map[string]written{}}
	err := u.stage(ctx, dir, func(out *stage.Dir) error {
		files, err := write(out)
		if err != nil {
			return err
		}
		for _, f := range files {
			if r.Files[out.Name(f)], err = measure(f); err != nil {
				return err
			}
		}
		sums, err := create(out, sumsName, r.sums())
		if err == nil {
			r.Files[sumsName], err = measure(sums)
		}
		return err
	})
	return r, err
}

// stage commits what write creates. It runs write again if a chunk in the cache was damaged.
func (u Unpacker) stage(ctx context.Context, dir string, write func(*stage.Dir) error) error {
	out, err := stage.Open(ctx, dir)
	if err != nil {
		return err
	}
	defer out.Close()
	return out.Explain(sources{Options: Options{Cache: u.Cache, Progress: u.Progress}}.mend(ctx, func() error {
		defer out.Drop()
		if err := write(out); err != nil {
			return err
		}
		return out.Commit(ctx)
	}))
}

// fetch brings files into the cache, and returns the content of all but the root.
func (u Unpacker) fetch(ctx context.Context, names []string) (map[string][]byte, error) {
	u.Progress.Phase(fmt.Sprintf("Fetching the %s image", u.Image.Arch))
	err := u.Transfer.Blobs(ctx, u.Image.Source, chunkCache{u.Cache}, u.Image.Blobs(names...))
	if errors.Is(err, oci.ErrAltered) {
		return nil, fmt.Errorf("%w; no file was written. If that stays so, delete the blob from the registry and push the image again", err)
	} else if err != nil {
		return nil, err
	}
	contents := map[string][]byte{}
	for _, name := range names {
		if name == artifact.Root {
			continue
		}
		if contents[name], err = u.cached().ReadFile(ctx, &oci.Transfer{}, name); err != nil {
			return nil, err
		}
	}
	return contents, nil
}

func (u Unpacker) cached() artifact.Image {
	im := u.Image
	im.Source = chunkCache{u.Cache}
	return im
}

// chunkCache is the cache as a store of blobs.
type chunkCache struct{ *cache.Cache }

func cacheDigest(d digest.Digest) cache.Digest {
	sum, _ := cache.ParseDigest(d.String()) // No blob has the zero digest.
	return sum
}

func (c chunkCache) Has(_ context.Context, d v1.Descriptor) (bool, error) {
	content, ok := c.Get(cacheDigest(d.Digest))
	return ok && content.Size == d.Size, nil
}

func (c chunkCache) PutBlob(_ context.Context, _ v1.Descriptor, open func() (io.ReadCloser, error)) error {
	r, err := open()
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = c.Put(r)
	return err
}

func (c chunkCache) Blob(_ context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	content, ok := c.Get(cacheDigest(d.Digest))
	if !ok {
		return nil, fmt.Errorf("the chunk %s has just left the cache; run this again", d.Digest)
	}
	return content.Open()
}

func (chunkCache) Manifest(context.Context, string) (oci.Document, error) {
	return oci.Document{}, oci.ErrNotFound
}
