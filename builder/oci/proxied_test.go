package oci

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kiln/kiln/test/must"
)

func TestRedirectedWriteIsNoSuccess(t *testing.T) {
	_, doc := image()
	for _, code := range []int{http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther} {
		r := serve(t, Access{}, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/moved" {
				http.Redirect(w, r, "/moved", code)
				return
			}
			fmt.Fprint(w, "what the tag had before")
		})
		wantError(t, r.PutManifest(t.Context(), "v1", doc), "redirects a PUT")
		_, err := r.Manifest(t.Context(), "v1")
		must.Do(err)
	}
}

func TestOnlyABlobMayLeaveTLS(t *testing.T) {
	plain := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "data") }))
	defer plain.Close()
	r := serve(t, Access{}, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, plain.URL, http.StatusTemporaryRedirect)
	})
	_, err := r.Manifest(t.Context(), "v1")
	wantError(t, err, "redirects a GET")
	blob, err := r.Blob(t.Context(), Document{Data: []byte("data")}.Descriptor())
	must.Do(err)
	defer blob.Close()
	if got, err := io.ReadAll(blob); string(got) != "data" || err != nil {
		t.Errorf("%q, %v", got, err)
	}
}

func TestUploadKeepsTLSBehindAProxy(t *testing.T) {
	var stored atomic.Bool
	r := serve(t, Access{Login: Login{Username: "u", Password: "p"}}, func(w http.ResponseWriter, r *http.Request) {
		switch _, _, ok := r.BasicAuth(); {
		case !ok:
			w.WriteHeader(http.StatusUnauthorized)
		case r.Method == http.MethodPost:
			w.Header().Set("Location", "http://"+r.Host+"/session")
			w.WriteHeader(http.StatusAccepted)
		case r.Method == http.MethodHead:
			w.WriteHeader(http.StatusNotFound)
		default:
			stored.Store(r.Method == http.MethodPut)
			w.Header().Set("Location", "http://"+r.Host+"/session")
			w.WriteHeader(http.StatusCreated)
		}
	})
	d := new(Set).AddBlob("a/b", []byte("blob"))
	must.Do(r.PutBlob(t.Context(), d, func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("blob")), nil }))
	if !stored.Load() {
		t.Error("the blob did not arrive")
	}
}

func TestUploadsFollowRedirectsThatKeepTheBody(t *testing.T) {
	set, doc := image()
	for _, code := range []int{http.StatusTemporaryRedirect, http.StatusPermanentRedirect} {
		behind := memoryRegistry()
		r := serve(t, Access{}, func(w http.ResponseWriter, r *http.Request) {
			if path, moved := strings.CutPrefix(r.URL.Path, "/moved"); moved {
				r.URL.Path = path
				behind.ServeHTTP(w, r)
				return
			}
			_, _ = io.Copy(io.Discard, r.Body)
			http.Redirect(w, r, "/moved"+r.URL.RequestURI(), code)
		})
		must.Do(new(Transfer).Copy(t.Context(), set, r, doc, "v1"))
		must.Do(new(Transfer).Copy(t.Context(), r, serve(t, Access{}, memoryRegistry().ServeHTTP), doc))
	}
}

func TestTheRegistryAndItsTokenServerAreReachedThroughTheProxy(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Host == "tokens.test":
			fmt.Fprint(w, `{"token": "t"}`)
		case r.Host != "registry.test" || r.Header.Get("Authorization") != "Bearer t":
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://tokens.test"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer proxy.Close()
	access := Access{PlainHTTP: true, Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy.test:3128"})}
	_, err := named("registry.test", access, map[string]*httptest.Server{"3128": proxy}).Manifest(t.Context(), "v1")
	must.Do(err)
}
