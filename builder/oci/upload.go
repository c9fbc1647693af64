package oci

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	ggcr "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// upload is a blob as the library takes it.
type upload struct {
	blob v1.Descriptor
	open func() (io.ReadCloser, error)
	// failure is the source's, which would otherwise look like the network's.
	failure atomic.Pointer[error]
}

func (u *upload) Digest() (ggcr.Hash, error) { return ggcr.NewHash(u.blob.Digest.String()) }
func (u *upload) Size() (int64, error)       { return u.blob.Size, nil }

// MediaType is not the blob's own, since the library skips some types.
func (u *upload) MediaType() (types.MediaType, error) { return types.OCILayer, nil }
func (u *upload) Compressed() (io.ReadCloser, error)  { return &uploadBody{upload: u}, nil }

// uploadBody opens its source only when it is read, since not every request that is made is sent.
type uploadBody struct {
	upload *upload
	// mu is there because net/http may close a body while it reads it.
	mu     sync.Mutex
	source io.ReadCloser
}

func (b *uploadBody) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.source == nil {
		b.source, err = b.upload.open()
	}
	if err == nil {
		n, err = b.source.Read(p)
	}
	if failure := err; failure != nil && !errors.Is(failure, io.EOF) {
		b.upload.failure.Store(&failure)
	}
	return n, err
}

func (b *uploadBody) Close() (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.source != nil {
		err = b.source.Close()
	}
	b.source = http.NoBody
	return err
}
