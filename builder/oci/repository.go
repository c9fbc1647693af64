package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/manifests"
)

// Repository is a repository in a registry, as a Source and a Sink. It retries
// what may pass, and resumes a download where it broke off.
type Repository struct {
	ref   Reference
	name  name.Repository
	guard *guard
	// pulling and pushing are the library's logged-in transports, which renew their tokens.
	pulling, pushing atomic.Pointer[http.RoundTripper]
}

// NewRepository opens the repository that ref is in. It sends nothing yet.
func NewRepository(ref Reference, a Access) (*Repository, error) {
	registry, err := name.NewRegistry(ref.Host, name.StrictValidation)
	if err != nil {
		return nil, manifests.Inputf("%w", err)
	}
	a.Retry = cmp.Or(a.Retry, DefaultRetry)
	a.Remedies = cmp.Or(a.Remedies, flagRemedies(ref.Host))
	g, err := newGuard(registry.RegistryStr(), a)
	if err != nil {
		return nil, err
	}
	return &Repository{ref: ref, name: registry.Repo(ref.Repository), guard: g}, nil
}

// Name is the host and the repository.
func (r *Repository) Name() string { return r.ref.Name() }

// PlainHTTP reports whether the requests so far went without TLS.
func (r *Repository) PlainHTTP() bool { return r.guard.plain.Load() }

// logIn returns a transport that may pull, or push too.
func (r *Repository) logIn(ctx context.Context, scope string) (http.RoundTripper, error) {
	kept := &r.pulling
	if scope == transport.PushScope {
		kept = &r.pushing
	}
	if t := cmp.Or(r.pushing.Load(), kept.Load()); t != nil {
		return *t, nil
	}
	plain := r.guard.plain.Load()
	t, err := transport.NewWithContext(ctx, r.name.Registry, r.guard.access.Login.authenticator(), r.guard, []string{r.name.Scope(scope)})
	if !plain && r.guard.lacksTLS(ctx, err) {
		r.guard.plain.Store(true)
		return r.logIn(ctx, scope)
	} else if err == nil {
		kept.Store(&t)
	} else if err = r.explain(err); errors.Is(err, ErrNotFound) {
		err = fmt.Errorf("the token server of %s was not found; correct the registry's token realm", r.ref.Host)
	}
	return t, err
}

// call retries a call of the library. Its own retries are off, since they obey neither the context nor Retry-After.
func (r *Repository) call(ctx context.Context, scope string, attempt func(...remote.Option) error) error {
	return r.guard.client.Do(ctx, func() error {
		t, err := r.logIn(ctx, scope)
		if err != nil {
			return err
		}
		return r.explain(attempt(remote.WithContext(ctx), remote.WithTransport(t), remote.WithRetryBackoff(remote.Backoff{Steps: 1})))
	})
}

func (r *Repository) reference(ref string) name.Reference {
	if isDigest(ref) {
		return r.name.Digest(ref)
	}
	return r.name.Tag(ref)
}

// Manifest implements Source.
func (r *Repository) Manifest(ctx context.Context, ref string) (Document, error) {
	var got *remote.Descriptor
	err := r.call(ctx, transport.PullScope, func(options ...remote.Option) (err error) {
		got, err = remote.Get(r.reference(ref), options...)
		return err
	})
	if errors.Is(err, ErrNotFound) {
		return Document{}, manifests.Inputf("%s was %w; check its name and tag", r.reference(ref), ErrNotFound)
	} else if err != nil {
		return Document{}, err
	}
	served, _, _ := strings.Cut(string(got.MediaType), ";")
	return newDocument(got.Manifest, served), nil
}

// PutManifest implements Sink. One with a subject becomes one of that subject's referrers.
func (r *Repository) PutManifest(ctx context.Context, ref string, doc Document) error {
	return r.call(ctx, transport.PushScope, func(options ...remote.Option) error {
		return remote.Put(r.reference(ref), taggable{doc}, options...)
	})
}

// taggable is a Document as the library takes it.
type taggable struct{ doc Document }

func (t taggable) RawManifest() ([]byte, error)        { return t.doc.Data, nil }
func (t taggable) MediaType() (types.MediaType, error) { return types.MediaType(t.doc.MediaType), nil }

// Has implements Sink.
func (r *Repository) Has(ctx context.Context, d v1.Descriptor) (there bool, err error) {
	// Only a push asks this before it has read anything, and some registries show a new repository only to a push.
	scope := transport.PushScope
	if r.pulling.Load() != nil {
		scope = transport.PullScope
	}
	err = r.call(ctx, scope, func(options ...remote.Option) error {
		layer, err := remote.Layer(r.name.Digest(d.Digest.String()), options...)
		if err == nil {
			there, err = partial.Exists(layer)
		}
		return err
	})
	return there, err
}

// PutBlob implements Sink. An upload that breaks starts over.
func (r *Repository) PutBlob(ctx context.Context, d v1.Descriptor, open func() (io.ReadCloser, error)) error {
	blob := &upload{blob: d, open: open}
	layer, err := partial.CompressedToLayer(blob)
	if err != nil {
		return err
	}
	err = r.call(ctx, transport.PushScope, func(options ...remote.Option) error {
		if err := remote.WriteLayer(r.name, layer, options...); blob.failure.Load() == nil {
			return err
		}
		return nil // It is the source that failed, which has had its own attempts.
	})
	return *cmp.Or(blob.failure.Load(), &err)
}

// Blob implements Source.
func (r *Repository) Blob(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	return r.BlobFrom(ctx, d, 0)
}

// BlobFrom is Blob for a caller who has its start already.
func (r *Repository) BlobFrom(ctx context.Context, d v1.Descriptor, offset int64) (io.ReadCloser, error) {
	blob, err := r.guard.client.Open(ctx, offset, func(header http.Header) (*http.Response, error) {
		return r.get(ctx, r.url("blobs", d.Digest.String()), header, http.StatusOK, http.StatusPartialContent, http.StatusRequestedRangeNotSatisfiable)
	})
	if errors.Is(err, ErrNotFound) {
		return nil, fmt.Errorf("the blob %s was %w in %s; push the image again", d.Digest, ErrNotFound, r.ref.Name())
	}
	return blob, err
}

func (r *Repository) url(kind, ref string) string {
	return r.guard.origin().JoinPath("v2", r.name.RepositoryStr(), kind, ref).String()
}

// get makes one attempt through the library's transport, for what it has no call for: a range of a blob, and pages of referrers.
func (r *Repository) get(ctx context.Context, url string, header http.Header, codes ...int) (*http.Response, error) {
	t, err := r.logIn(ctx, transport.PullScope)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	req.Header = header
	resp, err := t.RoundTrip(req)
	if err == nil {
		if err = transport.CheckError(resp, codes...); err != nil {
			_ = resp.Body.Close()
		}
	}
	return resp, r.explain(err)
}
