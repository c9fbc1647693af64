package oci

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/kiln/kiln/test/must"
)

func answerEmpty(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }

func TestOnlyABlobMayComeFromAPrivateStore(t *testing.T) {
	store := httptest.NewServer(http.HandlerFunc(answerEmpty))
	defer store.Close()
	for host, allowed := range map[string]bool{"10.0.0.7": true, "[fe80::1]": false, "127.0.0.1": false} {
		front := httptest.NewServer(pinged(http.RedirectHandler("http://"+host+":9000/", http.StatusTemporaryRedirect).ServeHTTP))
		t.Cleanup(front.Close)
		r := named("registry.test", Access{PlainHTTP: true, Foreign: true}, map[string]*httptest.Server{"80": front, "9000": store})
		if _, err := r.Manifest(t.Context(), "v1"); !errors.Is(err, errInward) {
			t.Errorf("a manifest at %s: %v", host, err)
		}
		_, err := Read(t.Context(), r, new(Set).AddBlob("a/b", []byte("{}")), 2)
		if allowed && err != nil || !allowed && !errors.Is(err, errInward) {
			t.Errorf("a blob at %s: %v", host, err)
		}
	}
}

func TestOptionalTLSIsNotAwaitedLong(t *testing.T) {
	plain := httptest.NewServer(http.HandlerFunc(answerEmpty))
	defer plain.Close()
	r := named("10.0.0.7", Access{Foreign: true}, map[string]*httptest.Server{"80": plain})
	dial := r.guard.dial
	r.guard.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		deadline, limited := ctx.Deadline()
		if short := limited && time.Until(deadline) < 5*time.Second; short != (address == "10.0.0.7:443") {
			t.Errorf("%s has a short limit: %t", address, short)
		} else if short {
			return nil, context.DeadlineExceeded
		}
		return dial(ctx, network, address)
	}
	_, err := r.Manifest(t.Context(), "v1")
	must.Do(err)
}

func TestAHiddenRepositoryGetsTheLogin(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusNotFound} {
		r := serve(t, Access{Foreign: true, Login: Login{Username: "u", Password: "p"}}, func(w http.ResponseWriter, r *http.Request) {
			if _, _, ok := r.BasicAuth(); !ok {
				w.WriteHeader(code)
			}
		})
		_, err := r.Manifest(t.Context(), "v1")
		must.Do(err)
	}
}

func TestATokenServerWithoutPostIsAskedByGet(t *testing.T) {
	r := serveAll(t, Access{Login: Login{Username: "u", Password: "p", IdentityToken: "i"}}, func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case r.Method == http.MethodPost:
			w.WriteHeader(http.StatusNotFound)
		case r.URL.Path == "/token" && password == "p":
			fmt.Fprint(w, `{"token":"t"}`)
		case r.Header.Get("Authorization") != "Bearer t":
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://`+r.Host+`/token"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	_, err := r.Manifest(t.Context(), "v1")
	must.Do(err)
}

func TestAnUnknownForeignHostFailsAtOnce(t *testing.T) {
	for _, c := range []struct {
		foreign, notFound bool
		want              int
	}{{true, true, 1}, {true, false, 2}, {false, true, 2}} {
		r, dials := named("registry.test", Access{Foreign: c.foreign}, nil), 0
		r.guard.dial = func(context.Context, string, string) (net.Conn, error) {
			dials++
			return nil, &net.OpError{Op: "dial", Err: &net.DNSError{Err: "no answer", Name: "registry.test", IsNotFound: c.notFound}}
		}
		_, err := r.Manifest(t.Context(), "v1")
		wantError(t, err, "lookup registry.test")
		if dials != c.want {
			t.Errorf("%+v: %d attempts", c, dials)
		}
	}
}
