package oci

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/manifests"
)

// Access says how to reach a registry. The zero value is anonymous, over TLS.
type Access struct {
	// CA holds PEM certificates to trust besides the system's.
	CA    []byte
	Login Login
	// PlainHTTP goes without TLS. A registry on loopback that has none needs no such leave.
	PlainHTTP bool
	// TLSOptional goes without TLS if the registry answers only so.
	TLSOptional bool
	// Foreign is for the registries of others' images. It refuses a token server or, but for a blob, a redirect at another
	// host's private address, does not wait for a host that does not exist, and tries the login on what seems to be missing.
	Foreign bool
	// AnyCertificate does not check who answers.
	AnyCertificate bool
	// Proxy is as in http.Transport.
	Proxy func(*http.Request) (*url.URL, error)
	// Retry is DefaultRetry if it is zero.
	Retry Retry
	// Remedies are those of a command with --username, --ca and --plain-http if they are zero.
	Remedies Remedies
}

// Repository is a repository in a registry, as a Source and a Sink. It retries
// what may pass, and resumes a blob where it broke off.
type Repository struct {
	ref    Reference
	access Access
	client *http.Client
	dial   func(ctx context.Context, network, address string) (net.Conn, error)

	mu            sync.Mutex
	scheme        string
	authorization string
	challenge     challenge
	scopes        scopes
	// answered is set by the registry's first answer, which settles the scheme.
	answered bool

	referring sync.Mutex
}

// NewRepository opens the repository that ref is in. It sends nothing yet.
func NewRepository(ref Reference, a Access) (*Repository, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: a.AnyCertificate}
	if len(a.CA) > 0 {
		if config.RootCAs, _ = x509.SystemCertPool(); config.RootCAs == nil {
			config.RootCAs = x509.NewCertPool()
		}
		if !config.RootCAs.AppendCertsFromPEM(a.CA) {
			return nil, manifests.Inputf("the registry's CA holds no certificate; give a PEM file with BEGIN CERTIFICATE")
		}
	}
	a.Retry = cmp.Or(a.Retry, DefaultRetry)
	a.Remedies = cmp.Or(a.Remedies, flagRemedies(ref.Host))
	r := &Repository{ref: ref, access: a, dial: new(net.Dialer).DialContext, scheme: "https", scopes: scopes{}}
	if a.PlainHTTP {
		r.scheme = "http"
	}
	r.client = &http.Client{CheckRedirect: r.checkRedirect, Transport: &http.Transport{
		Proxy: a.Proxy, DialContext: r.connect, TLSClientConfig: config, DisableCompression: true,
		MaxIdleConnsPerHost: 4 * defaultParallel, IdleConnTimeout: 30 * time.Second,
	}}
	return r, nil
}

var manifestTypes = strings.Join([]string{v1.MediaTypeImageIndex, v1.MediaTypeImageManifest, dockerIndex, dockerManifest}, ", ")

// Manifest implements Source.
func (r *Repository) Manifest(ctx context.Context, ref string) (Document, error) {
	what := r.ref.Name() + ":" + ref
	if isDigest(ref) {
		what = r.ref.Name() + "@" + ref
	}
	doc, _, err := r.document(ctx, "manifests/"+url.PathEscape(ref), what)
	return doc, err
}

// document also returns the URL of the next page, if there is one.
func (r *Repository) document(ctx context.Context, path, what string) (doc Document, next string, err error) {
	err = r.retry(ctx, func() error {
		resp, err := r.send(ctx, request{method: http.MethodGet, target: path, header: http.Header{"Accept": {manifestTypes}}})
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		next = nextPage(resp)
		doc.MediaType, _, _ = strings.Cut(resp.Header.Get("Content-Type"), ";")
		if doc.Data, err = io.ReadAll(io.LimitReader(resp.Body, MaxDocument+1)); len(doc.Data) > MaxDocument {
			return fmt.Errorf("the manifest of %s is over the limit of %d MiB", what, MaxDocument>>20)
		}
		return err
	})
	if status(err) == http.StatusNotFound {
		return doc, "", manifests.Inputf("%s was %w; check its name and tag", what, ErrNotFound)
	}
	// The digest covers the type that the document states, and not the header.
	var stated struct{ MediaType string }
	if json.Unmarshal(doc.Data, &stated) == nil {
		doc.MediaType = cmp.Or(stated.MediaType, doc.MediaType)
	}
	return doc, next, err
}

// PutManifest implements Sink. One with a subject becomes one of that subject's referrers.
func (r *Repository) PutManifest(ctx context.Context, ref string, doc Document) error {
	got, err := r.put(ctx, ref, doc)
	if err != nil || got.listed {
		return err
	}
	return r.refer(ctx, doc)
}

func (r *Repository) put(ctx context.Context, ref string, doc Document) (got receipt, err error) {
	err = r.retry(ctx, func() (err error) {
		got, err = r.exchange(ctx, request{
			method: http.MethodPut, target: "manifests/" + url.PathEscape(ref), header: http.Header{"Content-Type": {doc.MediaType}},
			size: int64(len(doc.Data)), body: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(doc.Data)), nil },
		})
		return err
	})
	return got, err
}

// Has implements Sink.
func (r *Repository) Has(ctx context.Context, d v1.Descriptor) (bool, error) {
	err := r.retry(ctx, func() error {
		_, err := r.exchange(ctx, request{method: http.MethodHead, target: "blobs/" + d.Digest.String()})
		return err
	})
	if status(err) == http.StatusNotFound {
		return false, nil
	}
	return err == nil, err
}
