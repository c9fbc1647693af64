package dist

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/dist/output"
	"github.com/kiln/kiln/builder/internal/pack"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/source"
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
	Progress source.Progress
}

// Unpack writes what a build wrote, and the lock.
func (u Unpacker) Unpack(ctx context.Context, t output.Target) (output.Result, error) {
	var files output.Files
	err := output.Stage(ctx, t.Dir, u.Cache, u.Progress, func(ctx context.Context, out *output.Writer) (err error) {
		if err := u.write(ctx, t, out); err != nil {
			return err
		}
		if files, err = out.PutSums(); err != nil {
			return err
		}
		return out.Commit(ctx)
	})
	if err != nil {
		return output.Result{}, err
	}
	result := output.Record{Files: files}.Report(t, false, u.Progress.Warn)
	result.Files = slices.Insert(result.Files, len(result.Files)-1, files.List(t.Dir, t.Name+lockSuffix)...)
	return result, nil
}

func (u Unpacker) write(ctx context.Context, t output.Target, out *output.Writer) error {
	contents, err := u.fetch(ctx, slices.Sorted(maps.Keys(u.Image.Files)))
	if err != nil {
		return err
	}
	root, err := out.Create(t.Name + output.RootSuffix)
	if err == nil {
		err = u.cached().Fetch(ctx, &oci.Transfer{}, artifact.Root, root)
	}
	if err != nil {
		return err
	}
	out.Finish(root)
	d, err := pack.Disk(u.Image.Config, root, contents)
	if err != nil {
		return err
	}
	if err := out.PutDisks(ctx, d, t, u.Progress.Phase); err != nil {
		return err
	}
	for name, suffix := range map[string]string{artifact.SBOM: output.SBOMSuffix, artifact.Provenance: output.ProvenanceSuffix, artifact.Lock: lockSuffix} {
		if err := out.Put(t.Name+suffix, contents[name]); err != nil {
			return err
		}
	}
	return nil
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

// Chunk returns one chunk, from the cache if it is there.
func (u Unpacker) Chunk(ctx context.Context, chunk artifact.Chunk) (data []byte, err error) {
	d, store := v1.Descriptor{Digest: chunk.Digest, Size: chunk.Size}, chunkCache{u.Cache}
	err = cache.Mend(func() error {
		if err := u.Transfer.Blobs(ctx, u.Image.Source, store, []v1.Descriptor{d}); err != nil {
			return err
		}
		r, err := store.Blob(ctx, d)
		if err != nil {
			return err
		}
		defer r.Close()
		data, err = io.ReadAll(r)
		return err
	})
	return data, err
}

func (u Unpacker) cached() artifact.Image {
	im := u.Image
	im.Source = chunkCache{u.Cache}
	return im
}

// chunkCache is the cache as a store of blobs.
type chunkCache struct{ *cache.Cache }

func cacheDigest(d digest.Digest) lock.Digest {
	sum, _ := lock.ParseDigest(d.String()) // No blob has the zero digest.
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
