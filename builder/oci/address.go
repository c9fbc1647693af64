package oci

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strings"
	"time"
)

func sameOrigin(a, b string) bool {
	origin := func(text string) string {
		u, err := url.Parse(text)
		if err != nil {
			return text
		}
		return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	}
	return origin(a) == origin(b)
}

func isLoopback(target string) bool {
	u, err := url.Parse(target)
	if err != nil {
		return false
	}
	address, _ := netip.ParseAddr(u.Hostname())
	return u.Hostname() == "localhost" || address.IsLoopback()
}

// optionalTLSWait is short because a firewall may drop what is sent to the port of a registry's missing TLS.
const optionalTLSWait = 3 * time.Second

func (r *Repository) connect(ctx context.Context, network, address string) (net.Conn, error) {
	if r.access.TLSOptional && address == r.ref.Host+":443" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, optionalTLSWait)
		defer cancel()
	}
	return r.dial(ctx, network, address)
}

// checkRedirect is stricter than net/http, which passes a login on to other ports and to subdomains.
func (r *Repository) checkRedirect(req *http.Request, via []*http.Request) error {
	if len(via) >= 10 {
		return errors.New("too many redirects")
	}
	// net/http follows 301 to 303 with a GET, whose success would pass for the write's.
	if req.Method != via[0].Method {
		return http.ErrUseLastResponse
	}
	blob := path.Base(path.Dir(via[0].URL.Path)) == "blobs"
	// A blob is checked against its digest, but only TLS vouches for what a tag names.
	if via[0].URL.Scheme == "https" && req.URL.Scheme != "https" && !blob {
		return http.ErrUseLastResponse
	}
	if !sameOrigin(req.URL.String(), via[0].URL.String()) {
		req.Header.Del("Authorization")
	}
	// A site's registry often keeps its blobs in an object store next to it.
	if address, _ := netip.ParseAddr(req.URL.Hostname()); blob && address.IsPrivate() {
		return nil
	}
	return r.checkInward(via[0].URL.Hostname(), req.URL)
}

var (
	errInward = errors.New("an address of a private network")
	// numeric is also true of 0x7f.1 and the like, which some resolvers read as addresses.
	numeric = regexp.MustCompile(`(?i)(^|\.)(\d+|0x[0-9a-f]*)\.?$`)
)

// checkInward keeps a Foreign registry from sending requests into the network that Kiln runs in.
func (r *Repository) checkInward(from string, to *url.URL) error {
	host := to.Hostname()
	inward := numeric.MatchString(host)
	if address, err := netip.ParseAddr(host); err == nil {
		inward = !address.Unmap().IsGlobalUnicast() || address.IsPrivate()
	}
	if r.access.Foreign && inward && host != from {
		return fmt.Errorf("%s sends Kiln on to %s, %w; have the registry name that server by a host name", r.ref.Host, host, errInward)
	}
	return nil
}
