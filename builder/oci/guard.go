package oci

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/kiln/kiln/builder/oci/retry"
	"github.com/kiln/kiln/manifests"
)

// guard is the transport below go-containerregistry, and alone decides where a request goes. The library would leave out
// TLS wherever a name looks local, and would refuse a site's own token server and object store for their private addresses.
type guard struct {
	host   string
	access Access
	client *retry.Client
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	// plain is set for a registry without TLS. secure is set by a first answer with TLS, after which none goes without.
	plain, secure atomic.Bool
}

func newGuard(host string, a Access) (*guard, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: a.AnyCertificate}
	if len(a.CA) > 0 {
		if config.RootCAs, _ = x509.SystemCertPool(); config.RootCAs == nil {
			config.RootCAs = x509.NewCertPool()
		}
		if !config.RootCAs.AppendCertsFromPEM(a.CA) {
			return nil, manifests.Inputf("the registry's CA holds no certificate; give a PEM file with BEGIN CERTIFICATE")
		}
	}
	g := &guard{host: host, access: a, dial: new(net.Dialer).DialContext}
	g.plain.Store(a.PlainHTTP)
	g.client = &retry.Client{
		HTTP: &http.Client{CheckRedirect: g.checkRedirect, Transport: &http.Transport{
			Proxy: a.Proxy, DialContext: g.connect, TLSClientConfig: config,
			MaxIdleConnsPerHost: 4 * defaultParallel, IdleConnTimeout: 30 * time.Second,
		}},
		Attempts: a.Retry.Attempts, Pause: a.Retry.Pause, Stall: a.Retry.Stall,
		GiveUp: func(failure string) error {
			return fmt.Errorf("the registry %s %w after %d attempts (%s); run this again when it answers, and what has moved will be skipped",
				host, ErrUnavailable, a.Retry.Attempts, failure)
		},
	}
	return g, nil
}

func (g *guard) origin() *url.URL {
	if g.plain.Load() {
		return &url.URL{Scheme: "http", Host: g.host}
	}
	return &url.URL{Scheme: "https", Host: g.host}
}

// RoundTrip follows redirects itself, so the library sees none.
func (g *guard) RoundTrip(in *http.Request) (resp *http.Response, err error) {
	req, origin := in.Clone(in.Context()), g.origin()
	if req.URL.Host == tokenAlias {
		if req.URL, err = g.tokenServer(req.URL.Query()); err != nil {
			return nil, err
		}
		req.Host = req.URL.Host
	} else if strings.EqualFold(req.URL.Host, g.host) {
		// Besides the library's guess, this corrects a registry that names itself with http behind a proxy that ends TLS.
		req.URL.Scheme = origin.Scheme
	}
	if resp, err = g.client.Send(req); err != nil {
		return nil, err
	}
	g.secure.CompareAndSwap(false, origin.Scheme == "https")
	if !isBlob(req) {
		resp.Body = http.MaxBytesReader(nil, resp.Body, MaxDocument)
	}
	switch code := resp.StatusCode; {
	case code/100 == 3:
		defer resp.Body.Close()
		return nil, denial{fmt.Errorf("%s redirects a %s (%s); use the registry's own address, and TLS if it has that", g.host, req.Method, answer(code, nil))}
	case retry.Busy(code):
		defer resp.Body.Close()
		return nil, retry.Transient{Err: errors.New("it answers " + answer(code, transport.CheckError(resp))), After: retry.After(resp.Header)}
	case !sameOrigin(resp.Request.URL, origin):
		// Only the registry may ask for the login.
		resp.Header.Del("WWW-Authenticate")
	}
	challenges := resp.Header.Values("WWW-Authenticate")
	for i := range challenges {
		challenges[i] = realmParameter.ReplaceAllStringFunc(challenges[i], aliasRealm)
	}
	return resp, nil
}

// tokenAlias stands for every token server, so that the guard judges them. It is never looked up.
const tokenAlias = "token.invalid"

var realmParameter = regexp.MustCompile(`(?i)\brealm="([^"]*)"`)

func aliasRealm(parameter string) string {
	return fmt.Sprintf(`realm="https://%s/?realm=%s"`, tokenAlias, url.QueryEscape(realmParameter.FindStringSubmatch(parameter)[1]))
}

// tokenServer returns the URL that a request to tokenAlias is meant for.
func (g *guard) tokenServer(query url.Values) (*url.URL, error) {
	realm := query.Get("realm")
	query.Del("realm")
	server, err := url.Parse(realm)
	if err != nil || server.Scheme != "https" && server.Scheme != g.origin().Scheme {
		return nil, denial{fmt.Errorf("%s wants the login sent to %.200q, which is no https URL; correct the registry's token realm", g.host, realm)}
	}
	own := server.Query()
	maps.Copy(own, query)
	server.RawQuery = own.Encode()
	return server, g.checkInward(g.origin().Hostname(), server)
}

// optionalTLSWait is short because a firewall may drop what is sent to the port of a registry's missing TLS.
const optionalTLSWait = 3 * time.Second

func (g *guard) connect(ctx context.Context, network, address string) (net.Conn, error) {
	if g.tlsOptional() && address == g.host+":443" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, optionalTLSWait)
		defer cancel()
	}
	return g.dial(ctx, network, address)
}

func (g *guard) onLoopback() bool {
	address, _ := netip.ParseAddr(g.origin().Hostname())
	return g.origin().Hostname() == "localhost" || address.IsLoopback()
}

// tlsOptional holds for the one way that a manifest has to name a registry without TLS.
func (g *guard) tlsOptional() bool {
	address, _ := netip.ParseAddr(g.origin().Hostname())
	return g.access.Foreign && (address.Is4() && address.IsPrivate() || g.onLoopback())
}

// lacksTLS says whether a request that failed with TLS may be sent again without.
func (g *guard) lacksTLS(ctx context.Context, failure error) bool {
	switch {
	case failure == nil || g.secure.Load():
		return false
	case errors.Is(failure, http.ErrSchemeMismatch) && g.onLoopback():
		return true
	case !g.tlsOptional():
		return false
	}
	// A registry that is merely down must not get the login in the clear when it is back.
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+g.host+"/v2/", nil)
	if err != nil {
		return false
	}
	resp, err := g.client.Send(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.Request.URL.Scheme == "http" && (resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusUnauthorized)
}
