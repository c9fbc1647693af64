package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// named opens a registry whose name is not loopback's. Its connections go to the servers, by port.
func named(t *testing.T, host string, a Access, ports map[string]*httptest.Server) *Repository {
	a.Retry = Retry{Attempts: 2, Pause: time.Millisecond, Stall: time.Minute}
	r, err := NewRepository(Reference{Host: host, Repository: "app"}, a)
	must(t, err)
	r.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		if server := ports[port]; server != nil {
			return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
		}
		return nil, errors.New("nobody listens")
	}
	return r
}

func TestTLSIsLeftOutOnlyWhereItIsOptionalAndMissing(t *testing.T) {
	answer := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	plain, secure := httptest.NewServer(answer), httptest.NewUnstartedServer(answer)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer plain.Close()
	defer secure.Close()
	ports := map[string]*httptest.Server{"80": plain, "5000": plain, "5443": secure}
	for _, c := range []struct {
		host     string
		optional bool
		want     string
	}{
		{"registry.test", true, ""}, {"registry.test:5000", true, ""}, {"registry.test:5443", true, "certificate"},
		{"registry.test", false, "nobody listens"}, {"registry.test:5000", false, "does not speak TLS"},
	} {
		if _, err := named(t, c.host, Access{TLSOptional: c.optional}, ports).Manifest(t.Context(), "v1"); c.want == "" {
			must(t, err)
		} else {
			wantError(t, err, c.want)
		}
	}

	r := named(t, "registry.test", Access{TLSOptional: true, AnyCertificate: true}, map[string]*httptest.Server{"80": plain, "443": secure})
	_, err := r.Manifest(t.Context(), "v1")
	must(t, err)
	secure.Close()
	if _, err := r.Manifest(t.Context(), "v1"); !errors.Is(err, ErrUnavailable) {
		t.Errorf("a registry that had TLS and went away gave %v", err)
	}
}

func TestAForeignRegistryCannotPointInward(t *testing.T) {
	var reached atomic.Bool
	inner := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		reached.Store(true)
		fmt.Fprint(w, "{}")
	}))
	defer inner.Close()
	outer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/redirect") {
			http.Redirect(w, r, inner.URL, http.StatusTemporaryRedirect)
			return
		}
		w.Header().Set("WWW-Authenticate", fmt.Sprintf("Bearer realm=%q", inner.URL))
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer outer.Close()
	_, port, _ := net.SplitHostPort(inner.Listener.Addr().String())
	for _, tag := range []string{"redirect", "token"} {
		for _, foreign := range []bool{true, false} {
			r := named(t, "registry.test", Access{PlainHTTP: true, Foreign: foreign}, map[string]*httptest.Server{"80": outer, port: inner})
			if _, err := r.Manifest(t.Context(), tag); errors.Is(err, errInward) != foreign || reached.Swap(false) == foreign {
				t.Errorf("%s, foreign %t: %v", tag, foreign, err)
			}
		}
	}

	r := &Repository{access: Access{Foreign: true}}
	for host, want := range map[string]bool{"10.1.2.3": true, "[fe80::1]": true, "[::ffff:10.1.2.3]": true, "0x7f.1": true, "10.0.0.1:9": false, "192.0.2.1": false, "s3.test": false} {
		if err := r.checkInward("10.0.0.1", &url.URL{Host: host}); (err != nil) != want {
			t.Errorf("%s: %v", host, err)
		}
	}
}
