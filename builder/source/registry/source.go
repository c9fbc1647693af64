package registry

import (
	"bytes"
	"context"
	"io"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/layers/tree"
)

// Source reads the repository that ref is in, by digest and through the cache.
func (c *Client) Source(ref string) (oci.Source, error) {
	src, _, err := c.locate(ref)
	if err != nil {
		return nil, err
	}
	return src, nil
}

// source is a repository behind the cache.
type source struct {
	client *Client
	name   name.Repository

	mu     sync.Mutex
	opened *oci.Repository
}

// repository is called only for what the cache lacks, since finding a login may run a program.
func (s *source) repository(ctx context.Context) (_ *oci.Repository, err error) {
	if s.client.Download.Offline {
		return nil, s.client.Download.Refusal()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.opened == nil {
		s.opened, err = s.client.open(ctx, s.name)
	}
	return s.opened, err
}

// download stores the manifest or index with a tag or a digest.
func (s *source) download(ctx context.Context, version string) (tree.Content, error) {
	repository, err := s.repository(ctx)
	if err != nil {
		return tree.Content{}, err
	}
	doc, err := oci.Get(ctx, repository, version)
	if err != nil {
		return tree.Content{}, err
	}
	return s.client.Download.Cache.Put(bytes.NewReader(doc.Data))
}

func (s *source) document(ctx context.Context, sum lock.Digest) (tree.Content, error) {
	if content, ok := s.client.Download.Cache.Get(sum); ok {
		return content, nil
	}
	if from := s.client.Download.From; from != nil {
		return from(ctx, sum)
	}
	return s.download(ctx, sum.String())
}

func (s *source) blob(ctx context.Context, id string, size int64) (tree.Content, error) {
	sum, err := lock.ParseDigest(id)
	if err != nil {
		return tree.Content{}, err
	}
	file := download.File{URL: "oci://" + s.name.Name() + "@" + id, SHA256: sum, Size: size}
	return s.client.Download.FetchWith(ctx, file, func(offset int64) (io.ReadCloser, error) {
		repository, err := s.repository(ctx)
		if err != nil {
			return nil, err
		}
		return repository.BlobFrom(ctx, v1.Descriptor{Digest: digest.Digest(sum.String()), Size: size}, offset)
	})
}

func (s *source) Manifest(ctx context.Context, ref string) (oci.Document, error) {
	sum, err := lock.ParseDigest(ref)
	if err != nil {
		return oci.Document{}, err
	}
	content, err := s.document(ctx, sum)
	if err != nil {
		return oci.Document{}, err
	}
	doc, err := decode(content)
	if err != nil {
		return oci.Document{}, err
	}
	data, err := content.ReadAll()
	return oci.Document{MediaType: string(doc.MediaType), Data: data}, err
}

func (s *source) Blob(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	content, err := s.blob(ctx, d.Digest.String(), d.Size)
	if err != nil {
		return nil, err
	}
	return content.Open()
}
