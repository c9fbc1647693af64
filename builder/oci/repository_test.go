package oci

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/test/must"
)

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func noise(seed byte, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func memoryRegistry(options ...registry.Option) http.Handler {
	return registry.New(append(options, registry.Logger(log.New(io.Discard, "", 0)))...)
}

func connect(t *testing.T, server *httptest.Server, a Access) *Repository {
	t.Cleanup(server.Close)
	if a.CA == nil && server.TLS != nil {
		a.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	}
	a.Retry = cmp.Or(a.Retry, Retry{Attempts: 3, Pause: time.Millisecond, Stall: time.Minute})
	r, err := NewRepository(Reference{Host: server.Listener.Addr().String(), Repository: "os/kiln"}, a)
	must.Do(err)
	return r
}

func serveAll(t *testing.T, a Access, handler http.HandlerFunc) *Repository {
	return connect(t, httptest.NewTLSServer(handler), a)
}

// serve is for a registry that asks for no token.
func serve(t *testing.T, a Access, handler http.HandlerFunc) *Repository {
	return serveAll(t, a, pinged(handler))
}

// pinged answers the request with which every client starts.
func pinged(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v2/" {
			handler(w, r)
		}
	}
}

const largeBlob = 1 << 20

// image has an empty layer, a small one twice, and a large one.
func image() (*Set, Document) {
	set := &Set{}
	m := v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageManifest, Config: set.AddBlob("a/b", []byte("{}"))}
	for _, size := range []int{0, 1000, 1000, largeBlob + 1} {
		m.Layers = append(m.Layers, set.AddBlob("a/b", noise(1, size)))
	}
	data, err := json.Marshal(m)
	must.Do(err)
	return set, Document{m.MediaType, data}
}

func TestCopySkipsWhatIsThere(t *testing.T) {
	set, doc := image()
	// On loopback a registry need not have TLS.
	first, second := connect(t, httptest.NewServer(memoryRegistry()), Access{}), serve(t, Access{}, memoryRegistry().ServeHTTP)
	const size = 2 + 1000 + largeBlob + 1
	for i, step := range []struct {
		src  Source
		dst  Sink
		want Stats
	}{{set, first, Stats{size, size, 0}}, {&Set{}, first, Stats{size, 0, size}}, {first, second, Stats{size, size, 0}}} {
		var transfer Transfer
		must.Do(transfer.Copy(t.Context(), step.src, step.dst, doc, "v1"))
		if got := transfer.Stats(); got != step.want {
			t.Errorf("copy %d: got %+v, want %+v", i, got, step.want)
		}
	}
	if got, err := Get(t.Context(), second, "v1"); err != nil || got.Digest() != doc.Digest() {
		t.Errorf("the tag has %s: %v", got.Digest(), err)
	}
}

func TestDamagedSourceLeavesNoTag(t *testing.T) {
	_, doc := image()
	_, blobs, err := doc.Children()
	must.Do(err)
	for _, d := range []v1.Descriptor{blobs[4], blobs[2]} {
		for _, size := range []int64{d.Size, d.Size - 1} {
			set, _ := image()
			set.AddSection(d.Digest, io.NewSectionReader(bytes.NewReader(noise(2, int(size))), 0, size))
			dst := serve(t, Access{}, memoryRegistry().ServeHTTP)
			if err := new(Transfer).Copy(t.Context(), set, dst, doc, "v1"); !errors.Is(err, ErrAltered) {
				t.Errorf("%d for %d bytes: %v", size, d.Size, err)
			}
			if _, err := dst.Manifest(t.Context(), "v1"); !errors.Is(err, ErrNotFound) {
				t.Errorf("the tag: %v", err)
			}
		}
	}
}

// cutWriter breaks the connection after some bytes.
type cutWriter struct {
	http.ResponseWriter
	left int
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	if w.left -= n; n < len(p) {
		w.ResponseWriter.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func TestDownloadResumes(t *testing.T) {
	data := noise(1, 1<<20)
	d := new(Set).AddBlob("a/b", data)
	var requests atomic.Int32
	for name, handler := range map[string]http.HandlerFunc{
		"cut ten times": func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(&cutWriter{w, 100_000}, r, "", time.Time{}, bytes.NewReader(data))
		},
		"busy, stalled, and then without ranges": func(w http.ResponseWriter, r *http.Request) {
			switch requests.Add(1) {
			case 1:
				w.WriteHeader(http.StatusTooManyRequests)
			case 2:
				_, _ = w.Write(data[:50_000])
				<-r.Context().Done()
				panic(http.ErrAbortHandler)
			default:
				_, _ = w.Write(data)
			}
		},
	} {
		r := serve(t, Access{Retry: Retry{Attempts: 3, Pause: time.Millisecond, Stall: time.Second}}, handler)
		if got, err := Read(t.Context(), r, d, d.Size); err != nil || !bytes.Equal(got, data) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAnUploadOutlastsWhatBefallsIt(t *testing.T) {
	set := &Set{}
	d := set.AddBlob("a/b", noise(1, largeBlob))
	for name, c := range map[string]struct {
		mishap   http.HandlerFunc
		sessions int32
	}{
		"cut":          {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, 2},
		"session lost": {http.NotFound, 2},
		// The library sends this request again, with the body that it has read already.
		"token expired": {challenge, 1},
	} {
		var sessions, patches atomic.Int32
		store := memoryRegistry()
		r := serveAll(t, Access{Login: Login{RegistryToken: "t"}}, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				sessions.Add(1)
			}
			switch {
			case r.URL.Path == "/v2/":
				challenge(w, r)
			case r.Method == http.MethodPatch && patches.Add(1) == 1:
				_, _ = io.Copy(io.Discard, r.Body)
				c.mishap(w, r)
			default:
				store.ServeHTTP(w, r)
			}
		})
		var transfer Transfer
		must.Do(transfer.Blobs(t.Context(), set, r, []v1.Descriptor{d}))
		if _, err := Read(t.Context(), r, d, d.Size); err != nil || sessions.Load() != c.sessions || transfer.Stats().Moved != d.Size {
			t.Errorf("%s: %d sessions, %s: %v", name, sessions.Load(), transfer.Stats(), err)
		}
	}
}

// challenge names a token server at /token.
func challenge(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="https://%s/token?own=1",service=s`, r.Host))
	w.WriteHeader(http.StatusUnauthorized)
}

func TestEachKindOfLogin(t *testing.T) {
	set, doc := image()
	for _, login := range []Login{{Username: "u", Password: "p"}, {Password: "p"}, {IdentityToken: "refresh"}, {RegistryToken: "t"}} {
		store := memoryRegistry()
		r := serveAll(t, Access{Login: login}, func(w http.ResponseWriter, r *http.Request) {
			switch _, password, _ := r.BasicAuth(); {
			case r.URL.Path == "/token" && (password == "p" || r.FormValue("refresh_token") == "refresh") && r.FormValue("service")+r.FormValue("own") == "s1":
				fmt.Fprint(w, `{"access_token": "t"}`)
			case r.Header.Get("Authorization") == "Bearer t":
				store.ServeHTTP(w, r)
			default:
				challenge(w, r)
			}
		})
		must.Do(new(Transfer).Copy(t.Context(), set, r, doc, "v1"))
	}
}

func TestLoginStaysWithTheRegistry(t *testing.T) {
	d, login := new(Set).AddBlob("a/b", []byte("blob")), Access{Login: Login{Username: "u", Password: "p"}}
	other := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" || r.FormValue("refresh_token") != "" {
			t.Errorf("%s got the login", r.URL)
		}
		switch {
		case r.URL.Path == "/challenge":
			challenge(w, r)
		case r.Method == http.MethodGet:
			fmt.Fprint(w, "blob")
		default:
			w.Header().Set("Location", "/")
			w.WriteHeader(http.StatusCreated)
		}
	})
	storage, secure := httptest.NewServer(other), httptest.NewTLSServer(other)
	defer storage.Close()
	defer secure.Close()
	r := serve(t, login, func(w http.ResponseWriter, r *http.Request) {
		switch _, _, ok := r.BasicAuth(); {
		case !ok:
			w.WriteHeader(http.StatusUnauthorized)
		case r.Method == http.MethodHead:
			w.WriteHeader(http.StatusNotFound)
		case r.Method == http.MethodPost:
			w.Header().Set("Location", storage.URL)
			w.WriteHeader(http.StatusAccepted)
		default:
			http.Redirect(w, r, storage.URL, http.StatusTemporaryRedirect)
		}
	})
	_, err := Read(t.Context(), r, d, d.Size)
	must.Do(err)
	must.Do(r.PutBlob(t.Context(), d, func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("blob")), nil }))

	movedTokenServer := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/token" {
			http.Redirect(w, r, secure.URL, http.StatusTemporaryRedirect)
		} else {
			challenge(w, r)
		}
	}
	for want, r := range map[string]*Repository{
		"no https URL": serveAll(t, login, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("WWW-Authenticate", `Bearer realm="`+storage.URL+`"`)
			w.WriteHeader(http.StatusUnauthorized)
		}),
		"refuses the login":    serveAll(t, login, http.RedirectHandler(secure.URL+"/challenge", http.StatusTemporaryRedirect).ServeHTTP),
		"as a registry should": serveAll(t, login, movedTokenServer),
		"redirects a POST":     serveAll(t, Access{Login: Login{IdentityToken: "i"}}, movedTokenServer),
	} {
		_, err = r.Manifest(t.Context(), "v1")
		wantError(t, err, want)
	}
}

func TestFailuresAreExplained(t *testing.T) {
	answer := func(code int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(code)
			fmt.Fprint(w, body)
		}
	}
	unknown := httptest.NewUnstartedServer(answer(200, ""))
	unknown.Config.ErrorLog = log.New(io.Discard, "", 0)
	unknown.StartTLS()
	_, doc := image()
	for want, r := range map[string]*Repository{
		"unknown CA":                      connect(t, unknown, Access{CA: []byte{}}),
		"is not available after 3":        serve(t, Access{}, answer(503, "")),
		`denies access to os/kiln`:        serve(t, Access{}, answer(403, "")),
		`400 Bad Request, "no\x1b[2Jway"`: serve(t, Access{}, answer(400, `{"errors": [{"message": "no\u001b[2Jway"}]}`)),
		"check that it is a registry":     serveAll(t, Access{}, http.NotFound),
		"over the limit of 4 MiB":         serve(t, Access{}, answer(200, strings.Repeat(" ", MaxDocument+1))),
		"damaged or was altered":          serve(t, Access{}, answer(200, string(doc.Data)+" ")),
	} {
		_, err := Get(t.Context(), r, doc.Digest().String())
		wantError(t, err, want)
	}
}
