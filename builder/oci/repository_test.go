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
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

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

func memoryRegistry() http.Handler { return registry.New(registry.Logger(log.New(io.Discard, "", 0))) }

func connect(t *testing.T, server *httptest.Server, a Access) *Repository {
	t.Cleanup(server.Close)
	if a.CA == nil && server.TLS != nil {
		a.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	}
	a.Retry = cmp.Or(a.Retry, Retry{Attempts: 3, Pause: time.Millisecond, Stall: time.Minute})
	r, err := NewRepository(Reference{Host: server.Listener.Addr().String(), Repository: "os/kiln"}, a)
	must(t, err)
	return r
}

func serve(t *testing.T, a Access, handler http.HandlerFunc) *Repository {
	return connect(t, httptest.NewTLSServer(handler), a)
}

// image has an empty layer, a small one twice, and one that is sent as a stream.
func image(t *testing.T) (*Set, Document) {
	set := &Set{}
	m := v1.Manifest{MediaType: v1.MediaTypeImageManifest, Config: set.AddBlob("a/b", []byte("{}"))}
	for _, size := range []int{0, 1000, 1000, smallBlob + 1} {
		m.Layers = append(m.Layers, set.AddBlob("a/b", noise(1, size)))
	}
	data, err := json.Marshal(m)
	must(t, err)
	return set, Document{m.MediaType, data}
}

func TestCopySkipsWhatIsThere(t *testing.T) {
	set, doc := image(t)
	// On loopback a registry need not have TLS.
	first, second := connect(t, httptest.NewServer(memoryRegistry()), Access{}), serve(t, Access{}, memoryRegistry().ServeHTTP)
	const size = 2 + 1000 + smallBlob + 1
	for i, step := range []struct {
		src  Source
		dst  Sink
		want Stats
	}{{set, first, Stats{size, size, 0}}, {&Set{}, first, Stats{size, 0, size}}, {first, second, Stats{size, size, 0}}} {
		var transfer Transfer
		must(t, transfer.Copy(t.Context(), step.src, step.dst, doc, "v1"))
		if got := transfer.Stats(); got != step.want {
			t.Errorf("copy %d: got %+v, want %+v", i, got, step.want)
		}
	}
	if got, err := Get(t.Context(), second, "v1"); err != nil || got.Digest() != doc.Digest() {
		t.Errorf("the tag has %s: %v", got.Digest(), err)
	}
}

func TestDamagedSourceLeavesNoTag(t *testing.T) {
	_, doc := image(t)
	_, blobs, err := doc.Children()
	must(t, err)
	for _, d := range []v1.Descriptor{blobs[4], blobs[2]} {
		for _, size := range []int64{d.Size, d.Size - 1} {
			set, _ := image(t)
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

func TestUploadResumesOrStartsOver(t *testing.T) {
	data := noise(1, smallBlob+1<<20)
	set := &Set{}
	d := set.AddBlob("a/b", data)
	for _, forgets := range []bool{false, true} {
		var (
			mu              sync.Mutex
			held, committed []byte
			posts           int
		)
		r := serve(t, Access{}, func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			w.Header().Set("Location", "/session")
			switch {
			case r.Method == http.MethodHead, r.Method == http.MethodGet && forgets:
				w.WriteHeader(http.StatusNotFound)
			case r.Method == http.MethodPost:
				held, posts = nil, posts+1
			case r.Method == http.MethodGet:
				w.Header().Set("Range", fmt.Sprintf("0-%d", len(held)-1))
			case r.Method == http.MethodPut:
				committed = held
			case len(held) > 0 && r.Header.Get("Content-Range") != fmt.Sprintf("%d-%d", len(held), len(data)-1):
				w.WriteHeader(http.StatusRequestedRangeNotSatisfiable)
			case posts > 1:
				held, _ = io.ReadAll(r.Body)
			default:
				// More breaks than there are attempts.
				part, _ := io.ReadAll(io.LimitReader(r.Body, 1<<20))
				if held = append(held, part...); len(held) < len(data) {
					panic(http.ErrAbortHandler)
				}
			}
		})
		var transfer Transfer
		must(t, transfer.Blobs(t.Context(), set, r, []v1.Descriptor{d}))
		if !bytes.Equal(committed, data) || (posts == 2) != forgets || transfer.Stats().Moved != d.Size {
			t.Errorf("forgets %t: %d bytes in %d sessions, %s", forgets, len(committed), posts, transfer.Stats())
		}
	}
}

func TestTokens(t *testing.T) {
	set, doc := image(t)
	for login, want := range map[Login]string{
		{Username: "u", Password: "p"}: "", {IdentityToken: "refresh"}: "", {RegistryToken: "repository:os/kiln:pull,push"}: "",
		{Username: "u", Password: "x"}: `refuses the login "u"`, {}: "asks for a login",
	} {
		store := memoryRegistry()
		r := serve(t, Access{Login: login}, func(w http.ResponseWriter, r *http.Request) {
			scope := "repository:os/kiln:pull,push"
			if r.Method == http.MethodGet || r.Method == http.MethodHead {
				scope = "repository:os/kiln:pull"
			}
			_, password, _ := r.BasicAuth()
			switch {
			case r.URL.Path == "/token" && (password == "p" || r.FormValue("refresh_token") == "refresh") && r.FormValue("service") == "s":
				fmt.Fprintf(w, `{"access_token": %q}`, strings.Join(r.Form["scope"], " "))
			case strings.Contains(r.Header.Get("Authorization"), scope):
				store.ServeHTTP(w, r)
			default:
				w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="https://%s/token",service=s,scope=%q`, r.Host, scope))
				w.WriteHeader(http.StatusUnauthorized)
			}
		})
		if err := new(Transfer).Copy(t.Context(), set, r, doc, "v1"); want == "" {
			must(t, err)
		} else {
			wantError(t, err, want)
		}
	}
}

func TestLoginStaysWithTheRegistry(t *testing.T) {
	d := new(Set).AddBlob("a/b", []byte("blob"))
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Errorf("%s got the login", r.URL)
		}
		fmt.Fprint(w, "blob")
	}))
	defer storage.Close()
	r := serve(t, Access{Login: Login{Username: "u", Password: "p"}}, func(w http.ResponseWriter, r *http.Request) {
		switch _, _, ok := r.BasicAuth(); {
		case strings.Contains(r.URL.Path, "manifests"):
			w.Header().Set("WWW-Authenticate", `Bearer realm="`+storage.URL+`"`)
			w.WriteHeader(http.StatusUnauthorized)
		case !ok:
			w.WriteHeader(http.StatusUnauthorized)
		case r.Method == http.MethodPost:
			w.Header().Set("Location", storage.URL)
		default:
			http.Redirect(w, r, storage.URL, http.StatusTemporaryRedirect)
		}
	})
	_, err := Read(t.Context(), r, d, d.Size)
	must(t, err)
	must(t, r.PutBlob(t.Context(), d, func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("blob")), nil }))
	_, err = r.Manifest(t.Context(), "v1")
	wantError(t, err, "no https URL")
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
	_, doc := image(t)
	for want, r := range map[string]*Repository{
		"unknown CA":                      connect(t, unknown, Access{CA: []byte{}}),
		"is not available after 3":        serve(t, Access{}, answer(503, "")),
		`denies access to os/kiln`:        serve(t, Access{}, answer(403, "")),
		`400 Bad Request, "no\x1b[2Jway"`: serve(t, Access{}, answer(400, `{"errors": [{"message": "no\u001b[2Jway"}]}`)),
		"over the limit of 4 MiB":         serve(t, Access{}, answer(200, strings.Repeat(" ", MaxDocument+1))),
		"damaged or was altered":          serve(t, Access{}, answer(200, string(doc.Data)+" ")),
	} {
		_, err := Get(t.Context(), r, doc.Digest().String())
		wantError(t, err, want)
	}
}
