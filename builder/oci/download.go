package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// Blob implements Source.
func (r *Repository) Blob(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	return r.BlobFrom(ctx, d, 0)
}

// BlobFrom is Blob for a caller who has its start already.
func (r *Repository) BlobFrom(ctx context.Context, d v1.Descriptor, offset int64) (io.ReadCloser, error) {
	b := &download{ctx: ctx, repository: r, blob: d, at: offset}
	err := r.retry(ctx, b.connect)
	if status(err) == http.StatusNotFound {
		return nil, fmt.Errorf("the blob %s was %w in %s; push the image again", d.Digest, ErrNotFound, r.ref.Name())
	} else if err != nil {
		return nil, err
	}
	return b, nil
}

// download reads a blob, over as many connections as it takes.
type download struct {
	ctx        context.Context
	repository *Repository
	blob       v1.Descriptor
	at         int64
	body       io.ReadCloser
}

func (b *download) connect() error {
	req := request{method: http.MethodGet, target: "blobs/" + b.blob.Digest.String()}
	if b.at > 0 {
		req.header = http.Header{"Range": {fmt.Sprintf("bytes=%d-", b.at)}}
	}
	resp, err := b.repository.send(b.ctx, req)
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusPartialContent {
		if _, err := io.CopyN(io.Discard, resp.Body, b.at); err != nil {
			return errors.Join(err, resp.Body.Close())
		}
	}
	b.body = resp.Body
	return nil
}

func (b *download) Read(p []byte) (n int, err error) {
	err = b.repository.retry(b.ctx, func() (err error) {
		if b.body == nil {
			if err := b.connect(); err != nil {
				return err
			}
		}
		n, err = b.body.Read(p)
		b.at += int64(n)
		if _, broke := errors.AsType[passing](err); broke {
			_ = b.Close()
		}
		if n > 0 {
			return nil
		}
		return err
	})
	return n, err
}

func (b *download) Close() (err error) {
	if b.body != nil {
		err, b.body = b.body.Close(), nil
	}
	return err
}
