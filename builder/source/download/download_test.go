package download

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/meter"
)

var body = bytes.Repeat([]byte("0123456789"), 1000)

// server answers with each handler in turn, and with the last from then on.
type server struct {
	mu     sync.Mutex
	ranges []string
	file   File
	client *Client
}

func serve(t *testing.T, handlers ...http.HandlerFunc) *server {
	t.Helper()
	c, err := cache.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	s := &server{client: &Client{Cache: c, Backoff: time.Millisecond}}
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		handler := handlers[min(len(s.ranges), len(handlers)-1)]
		s.ranges = append(s.ranges, r.Header.Get("Range"))
		s.mu.Unlock()
		handler(w, r)
	}))
	t.Cleanup(listener.Close)
	s.file = File{URL: listener.URL + "/f", SHA256: sha256.Sum256(body), Size: int64(len(body))}
	return s
}

func (s *server) expect(t *testing.T, ranges ...string) {
	t.Helper()
	content, err := s.client.Fetch(t.Context(), s.file)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := content.ReadAll(); !bytes.Equal(got, body) || !slices.Equal(s.ranges, ranges) {
		t.Errorf("got %d bytes, %v, by the requests %q; want the requests %q", len(got), err, s.ranges, ranges)
	}
}

func send(b []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(b))
	}
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

// cut ignores ranges, and sends only the first n bytes.
func cut(n int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(body)))
		_, _ = w.Write(body[:n])
	}
}

func TestRetriesAndResumes(t *testing.T) {
	s := serve(t, status(503), status(429), cut(4000), send(body))
	s.expect(t, "", "", "", "bytes=4000-")
	s.client.Offline = true
	s.expect(t, "", "", "", "bytes=4000-")
}

func TestWaitsAsLongAsTheServerAsks(t *testing.T) {
	start := time.Now()
	serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	}, send(body)).expect(t, "", "")
	if waited := time.Since(start); waited < time.Second {
		t.Errorf("it waited %s", waited)
	}
}

func TestServerThatCannotResume(t *testing.T) {
	serve(t, cut(4000), cut(len(body))).expect(t, "", "bytes=4000-")
}

func TestLaterRunResumes(t *testing.T) {
	s := serve(t, cut(4000), status(403), send(body))
	if _, err := s.client.Fetch(t.Context(), s.file); err == nil || !strings.Contains(err.Error(), "403") {
		t.Fatal(err)
	}
	s.expect(t, "", "bytes=4000-", "bytes=4000-")
}

func TestBadLeftoverIsThrownAway(t *testing.T) {
	for _, size := range []int{5, len(body)} {
		s := serve(t, send(body))
		if err := os.WriteFile(s.client.Cache.Partial("download "+s.file.SHA256.Hex()), make([]byte, size), 0o644); err != nil {
			t.Fatal(err)
		}
		s.expect(t, fmt.Sprintf("bytes=%d-", size), "")
	}
}

func TestStalledServerIsLeft(t *testing.T) {
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		cut(4000)(w, r)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}, send(body))
	s.client.Stall = time.Second
	s.expect(t, "", "bytes=4000-")
}

func TestFailures(t *testing.T) {
	for name, c := range map[string]struct {
		handler  http.HandlerFunc
		want     string
		requests int
	}{
		"other bytes": {send(make([]byte, len(body))), "wrong checksum: expected sha256:", 1},
		"more bytes":  {send(append(bytes.Clone(body), 0)), "wrong checksum", 1},
		"missing":     {status(404), "not found", 1},
		"down":        {status(502), "502 Bad Gateway (tried 5 times)", 5},
		"always cut":  {cut(10), "cut after 10 bytes", 5},
	} {
		s := serve(t, c.handler)
		s.file.URL = strings.Replace(s.file.URL, "//", "//user:secret@", 1) + "?token=secret"
		_, err := s.client.Fetch(t.Context(), s.file)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret") || len(s.ranges) != c.requests {
			t.Errorf("%s: %v, after %d requests", name, err, len(s.ranges))
		}
		if _, ok := s.client.Cache.Get(s.file.SHA256); ok {
			t.Errorf("%s: it was cached", name)
		}
	}
}

func TestOfflineReadsOnlyFiles(t *testing.T) {
	s := serve(t, send(body))
	s.client.Offline = true
	if _, err := s.client.Fetch(t.Context(), s.file); !errors.Is(err, ErrOffline) {
		t.Error(err)
	}
	name := filepath.Join(t.TempDir(), "f")
	if err := os.WriteFile(name, body, 0o644); err != nil {
		t.Fatal(err)
	}
	s.file.URL = "file://" + name
	s.expect(t)
}

func TestGoesThroughAProxy(t *testing.T) {
	s := serve(t, send(body))
	proxy, _ := url.Parse(s.file.URL)
	s.client.HTTP = &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy)}}
	s.file.URL = "http://mirror.invalid/f"
	s.expect(t, "")
}

func TestReadStartsOverAndHasALimit(t *testing.T) {
	s := serve(t, cut(4000), send(body))
	if got, err := s.client.Read(t.Context(), s.file.URL, 1<<20); !bytes.Equal(got, body) || !slices.Equal(s.ranges, []string{"", ""}) {
		t.Error(len(got), err, s.ranges)
	}
	if _, err := s.client.Read(t.Context(), s.file.URL, 100); err == nil || !strings.Contains(err.Error(), "limit is 100 bytes") {
		t.Error(err)
	}
}

func TestRedactHidesALoginEvenWithoutAScheme(t *testing.T) {
	for _, address := range []string{"https://u:secret@h.test/a?secret", "u:secret@h.test/a", "https:/u:secret@h.test", "secret@h.test/a"} {
		if got := Redact(address); strings.Contains(got, "secret") {
			t.Errorf("%s is shown as %s", address, got)
		}
	}
}

func TestADownloadOfUnknownSizeIsCountedAcrossACut(t *testing.T) {
	s := serve(t, cut(4000), send(body))
	var (
		last  meter.Count
		ended []error
	)
	s.file.Size, s.client.Task = 0, func(meter.Task) (func(meter.Count), func(error)) {
		return func(c meter.Count) { last = c }, func(err error) { ended = append(ended, err) }
	}
	s.expect(t, "", "bytes=4000-")
	s.expect(t, "", "bytes=4000-") // From the cache, which is no task.
	if size := int64(len(body)); last != (meter.Count{Done: size, Total: size, Unit: meter.Bytes}) || !slices.Equal(ended, []error{nil}) {
		t.Errorf("it counted %v, and ended with %v", last, ended)
	}
}
