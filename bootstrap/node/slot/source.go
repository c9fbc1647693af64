package slot

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/net/http/httpproxy"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/manifests"
)

// Sources are where a node can get an image.
type Sources struct {
	// DesiredState holds the cluster's registries and proxy, which count as they do for containerd.
	DesiredState protocol.DesiredState
	Rendezvous   Relay
}

// Relay is a rendezvous, which has the image files that an operator has given it.
type Relay interface {
	ImageBlob(ctx context.Context, digest string) ([]byte, error)
}

type source struct {
	oci.Source
	name string
}

// fallback asks the later sources for a blob that the first cannot give, as a mirror that holds only part of an image.
type fallback struct {
	oci.Source
	later []source
}

func (f fallback) Blob(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	r, err := f.Source.Blob(ctx, d)
	if err != nil && len(f.later) > 0 {
		return fallback{f.later[0], f.later[1:]}.Blob(ctx, d)
	}
	return r, err
}

// of returns the places to try, in order.
func (s Sources) of(image protocol.Image) ([]source, error) {
	if image.Repository == "" {
		if s.Rendezvous == nil {
			return nil, client.ErrUnreachable
		}
		return []source{{relayed{s.Rendezvous}, "the rendezvous"}}, nil
	}
	ref, err := oci.ParseReference(image.Repository)
	if err != nil {
		return nil, refuse("%w", err)
	}
	settings, ok := s.DesiredState.Cluster.Registries[ref.Host]
	if !ok {
		settings = s.DesiredState.Cluster.Registries[manifests.AnyRegistry]
	}
	if settings.Blocked {
		return nil, refuse("cluster.registries blocks %s; allow it, or upgrade from a file", ref.Host)
	}
	places := slices.Clone(settings.Mirrors)
	if !settings.MirrorsOnly {
		if places = append(places, "https://"+ref.Host); settings.Insecure {
			places = append(places, "http://"+ref.Host)
		}
	}
	var sources []source
	for _, place := range places {
		u, err := url.Parse(place)
		if err != nil {
			return nil, err
		}
		repository, err := oci.NewRepository(oci.Reference{Host: u.Host, Repository: path.Join("/", u.Path, ref.Repository)[1:]}, s.access(u))
		if err != nil {
			return nil, err
		}
		sources = append(sources, source{repository, place})
	}
	return sources, nil
}

func (s Sources) access(server *url.URL) oci.Access {
	r, env := s.DesiredState.Cluster.Registries[server.Host], s.DesiredState.ProxyEnvironment()
	proxy := (&httpproxy.Config{HTTPProxy: env["HTTP_PROXY"], HTTPSProxy: env["HTTPS_PROXY"], NoProxy: env["NO_PROXY"]}).ProxyFunc()
	a := oci.Access{
		CA: []byte(r.CA), AnyCertificate: r.Insecure, PlainHTTP: server.Scheme == "http",
		Proxy: func(r *http.Request) (*url.URL, error) { return proxy(r.URL) },
	}
	if r.Username != "" {
		a.Login = oci.Login{Username: r.Username, Password: s.DesiredState.Secrets.Password(r.Password)}
	}
	return a
}

// relayed is an image file that the operator has given to the rendezvous.
type relayed struct{ Relay }

// get outlasts a busy moment, since another Stage would have to read the running root again.
func (r relayed) get(ctx context.Context, digest string) ([]byte, error) {
	return backoff.Retry(ctx, func() ([]byte, error) {
		data, err := r.ImageBlob(ctx, digest)
		if err != nil && protocol.CodeOf(err) != protocol.CodeRetry {
			return nil, backoff.Permanent(err)
		}
		return data, err
	}, backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, MaxInterval: 10 * time.Second, Multiplier: 2}), backoff.WithMaxTries(8))
}

func (r relayed) Manifest(ctx context.Context, ref string) (doc oci.Document, err error) {
	// Without tags, the only signature of a file is its seal.
	if digest.Digest(ref).Validate() != nil {
		return doc, fmt.Errorf("the tag %s was %w", ref, oci.ErrNotFound)
	}
	if doc.Data, err = r.get(ctx, ref); err != nil {
		return doc, err
	}
	var stated struct{ MediaType string }
	err = json.Unmarshal(doc.Data, &stated)
	doc.MediaType = stated.MediaType
	return doc, err
}

func (r relayed) Blob(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	data, err := r.get(ctx, d.Digest.String())
	return io.NopCloser(bytes.NewReader(data)), err
}
