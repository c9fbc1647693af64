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
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiln/kiln/test/must"
)

// named opens a registry whose name is not loopback's. Its connections go to the servers, by port.
func named(host string, a Access, ports map[string]*httptest.Server) *Repository {
	a.Retry = Retry{Attempts: 2, Pause: time.Millisecond, Stall: time.Minute}
	r, err := NewRepository(Reference{Host: host, Repository: "app"}, a)
	must.Do(err)
	r.guard.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		if server := ports[port]; server != nil {
			return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
		}
		return nil, errors.New("nobody listens")
	}
	return r
}

func TestTLSIsLeftOutOnlyWhereTheManualSaysSo(t *testing.T) {
	answer := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	plain, secure := httptest.NewServer(answer), httptest.NewUnstartedServer(answer)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer plain.Close()
	defer secure.Close()
	ports := map[string]*httptest.Server{"80": plain, "5000": plain, "5443": secure}
	const noTLS = "does not speak TLS"
	// What a command with flags gets, and what a build gets.
	for host, want := range map[string][2]string{
		"127.0.0.1:5000": {"", ""}, "localhost:5000": {"", ""}, "10.0.0.7:5000": {noTLS, ""}, "10.0.0.7": {"nobody listens", ""},
		"10.0.0.7:5443": {"certificate", "certificate"}, "192.0.2.1:5000": {noTLS, noTLS}, "[fd00::7]:5000": {noTLS, noTLS},
		"registry.test": {"nobody listens", "nobody listens"}, "registry.local:5000": {noTLS, noTLS}, "registry.localhost:5000": {noTLS, noTLS},
	} {
		for i, foreign := range []bool{false, true} {
			if _, err := named(host, Access{Foreign: foreign}, ports).Manifest(t.Context(), "v1"); want[i] == "" {
				must.Do(err)
			} else {
				wantError(t, err, want[i])
			}
		}
	}
	_, err := named("registry.test", Access{PlainHTTP: true}, ports).Manifest(t.Context(), "v1")
	must.Do(err)

	r := named("10.0.0.7", Access{Foreign: true, AnyCertificate: true}, map[string]*httptest.Server{"80": plain, "443": secure})
	_, err = r.Manifest(t.Context(), "v1")
	must.Do(err)
	secure.Close()
	_, doc := image()
	if err := r.PutManifest(t.Context(), "v1", doc); !errors.Is(err, ErrUnavailable) {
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
	_, port, _ := net.SplitHostPort(inner.Listener.Addr().String())
	for name, handler := range map[string]http.HandlerFunc{
		"redirect": http.RedirectHandler(inner.URL, http.StatusTemporaryRedirect).ServeHTTP,
		"token": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("WWW-Authenticate", fmt.Sprintf("Bearer realm=%q", inner.URL))
			w.WriteHeader(http.StatusUnauthorized)
		},
	} {
		outer := httptest.NewServer(handler)
		t.Cleanup(outer.Close)
		for _, foreign := range []bool{true, false} {
			r := named("registry.test", Access{PlainHTTP: true, Foreign: foreign}, map[string]*httptest.Server{"80": outer, port: inner})
			if _, err := r.Manifest(t.Context(), "v1"); errors.Is(err, errInward) != foreign || reached.Swap(false) == foreign {
				t.Errorf("%s, foreign %t: %v", name, foreign, err)
			}
		}
	}

	g := &guard{access: Access{Foreign: true}}
	for host, want := range map[string]bool{"10.1.2.3": true, "[fe80::1]": true, "[::ffff:10.1.2.3]": true, "0x7f.1": true, "10.0.0.1:9": false, "192.0.2.1": false, "s3.test": false} {
		if err := g.checkInward("10.0.0.1", &url.URL{Host: host}); (err != nil) != want {
			t.Errorf("%s: %v", host, err)
		}
	}
}
