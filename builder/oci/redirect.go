package oci

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strings"
)

func sameOrigin(a, b *url.URL) bool {
	port := map[string]string{"http": ":80", "https": ":443"}[a.Scheme]
	return a.Scheme == b.Scheme && strings.EqualFold(strings.TrimSuffix(a.Host, port), strings.TrimSuffix(b.Host, port))
}

func isBlob(req *http.Request) bool { return path.Base(path.Dir(req.URL.Path)) == "blobs" }

// checkRedirect is stricter than net/http, which passes a login on to other ports and to subdomains.
func (g *guard) checkRedirect(req *http.Request, via []*http.Request) error {
	first := via[0]
	// net/http follows 301 to 303 with a GET, whose success would pass for the write's.
	if len(via) >= 10 || req.Method != first.Method {
		return http.ErrUseLastResponse
	}
	// A blob is checked against its digest, but only TLS vouches for what a tag names.
	if first.URL.Scheme == "https" && req.URL.Scheme != "https" && !isBlob(first) {
		return http.ErrUseLastResponse
	}
	if !sameOrigin(req.URL, first.URL) {
		// The only POST with a body is the one that holds an identity token.
		if first.Method == http.MethodPost && first.ContentLength > 0 {
			return http.ErrUseLastResponse
		}
		req.Header.Del("Authorization")
	}
	// A site's registry often keeps its blobs in an object store next to it.
	if address, _ := netip.ParseAddr(req.URL.Hostname()); isBlob(first) && address.IsPrivate() {
		return nil
	}
	return g.checkInward(first.URL.Hostname(), req.URL)
}

var (
	errInward = errors.New("an address of a private network")
	// numeric is also true of 0x7f.1 and the like, which some resolvers read as addresses.
	numeric = regexp.MustCompile(`(?i)(^|\.)(\d+|0x[0-9a-f]*)\.?$`)
)

// checkInward keeps a Foreign registry from sending requests into the network that Kiln runs in.
func (g *guard) checkInward(from string, to *url.URL) error {
	host := to.Hostname()
	inward := numeric.MatchString(host)
	if address, err := netip.ParseAddr(host); err == nil {
		inward = !address.Unmap().IsGlobalUnicast() || address.IsPrivate()
	}
	if g.access.Foreign && inward && host != from {
		return denial{fmt.Errorf("%s sends Kiln on to %s, %w; have the registry name that server by a host name", g.host, host, errInward)}
	}
	return nil
}
