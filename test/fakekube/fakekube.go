// Package fakekube is an API server in memory, for unit tests. It has no
// controllers, and no network, so it also works under testing/synctest.
package fakekube

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln/bootstrap/kube"
)

type object = map[string]any

// Server holds objects by their paths.
type Server struct {
	t *testing.T

	mu       sync.Mutex
	objects  map[string]object
	version  int
	watches  map[*http.Request]chan []byte
	requests []string
	down     bool
}

// Log is that of every pod.
const Log = "Error: it cannot read its settings"

// New returns an empty server, and its client.
func New(t *testing.T) (*Server, *kube.Client) {
	s := &Server{t: t, objects: map[string]object{}, watches: map[*http.Request]chan []byte{}}
	return s, kube.Over("https://fake.invalid", s)
}

// Put makes or changes an object with a merge patch, which is given as to Sprintf.
func (s *Server) Put(at, format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.patch(at, fmt.Appendf(nil, format, args...))
}

// Delete removes an object.
func (s *Server) Delete(at string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remove(at)
}

// JSON returns an object, or "null".
func (s *Server) JSON(at string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.encode(s.objects[at]))
}

// Requests returns the method and URL of each so far.
func (s *Server) Requests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// SetDown ends all watches, and has requests fail or work again.
func (s *Server) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
	for r, events := range s.watches {
		close(events)
		delete(s.watches, r)
	}
}

// RoundTrip answers a request.
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := r.Context().Err(); err != nil || s.down {
		return nil, cmp.Or(err, errors.New("connection refused"))
	}
	s.requests = append(s.requests, r.Method+" "+r.URL.RequestURI())
	at, w := r.URL.Path, httptest.NewRecorder()
	body, _ := io.ReadAll(r.Body)
	switch query := r.URL.Query(); {
	case query.Has("watch"):
		return &http.Response{StatusCode: http.StatusOK, Body: s.watch(r)}, nil
	case query.Has("limit"):
		var items []object
		for _, name := range slices.Sorted(maps.Keys(s.objects)) {
			if selects(r, name, s.objects[name]) {
				items = append(items, s.objects[name])
			}
		}
		_, _ = w.Write(s.encode(object{"metadata": object{"resourceVersion": strconv.Itoa(s.version)}, "items": items}))
	case strings.HasSuffix(at, "/log"):
		_, _ = w.WriteString(Log)
	case s.objects[strings.TrimSuffix(at, "/eviction")] == nil && !query.Has("fieldManager"):
		w.WriteHeader(http.StatusNotFound)
	case r.Method == http.MethodDelete, r.Method == http.MethodPost:
		s.remove(strings.TrimSuffix(at, "/eviction"))
		_, _ = w.WriteString("{}")
	default:
		if r.Method == http.MethodPut {
			clear(s.objects[at])
		}
		if r.Method != http.MethodGet {
			s.patch(at, body)
		}
		_, _ = w.Write(s.encode(s.objects[at]))
	}
	return w.Result(), nil
}

func (s *Server) watch(r *http.Request) io.ReadCloser {
	events := make(chan []byte, 1<<10)
	s.watches[r] = events
	// What has changed since the client's list comes first.
	since, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
	for _, at := range slices.Sorted(maps.Keys(s.objects)) {
		meta, _ := s.objects[at]["metadata"].(object)
		if version, _ := strconv.Atoi(fmt.Sprint(meta["resourceVersion"])); version > since && selects(r, at, s.objects[at]) {
			events <- s.encode(object{"type": "MODIFIED", "object": s.objects[at]})
		}
	}
	body, w := io.Pipe()
	go func() {
		defer w.Close()
		for {
			select {
			case event, open := <-events:
				if _, err := w.Write(event); !open || err != nil {
					return
				}
			case <-r.Context().Done():
				return
			}
		}
	}()
	return body
}

func (s *Server) patch(at string, text []byte) {
	var patch object
	if err := json.Unmarshal(text, &patch); err != nil {
		s.t.Errorf("%s: %v in %s", at, err, text)
	}
	s.version++
	o := merge(s.objects[at], patch)
	meta := object{"name": at[strings.LastIndex(at, "/")+1:], "resourceVersion": strconv.Itoa(s.version)}
	if s.objects[at] == nil {
		meta["uid"] = meta["resourceVersion"]
	}
	s.objects[at] = merge(o, object{"metadata": meta})
	s.tell("MODIFIED", at)
}

func (s *Server) remove(at string) {
	s.tell("DELETED", at)
	delete(s.objects, at)
}

func (s *Server) tell(kind, at string) {
	for r, events := range s.watches {
		if r.Context().Err() == nil && selects(r, at, s.objects[at]) {
			events <- s.encode(object{"type": kind, "object": s.objects[at]})
		}
	}
}

func (s *Server) encode(o object) []byte {
	text, err := json.Marshal(o)
	if err != nil {
		s.t.Error(err)
	}
	return text
}

func merge(into, patch object) object {
	if into == nil {
		into = object{}
	}
	for key, value := range patch {
		inner, nested := value.(object)
		switch old, _ := into[key].(object); {
		case value == nil:
			delete(into, key)
		case nested:
			into[key] = merge(old, inner)
		default:
			into[key] = value
		}
	}
	return into
}

// selects knows one term each of a label selector and a field selector.
func selects(r *http.Request, at string, o object) bool {
	collection := at[:strings.LastIndex(at, "/")]
	if collection != r.URL.Path && (r.URL.Path != "/api/v1/pods" || !strings.HasSuffix(collection, "/pods")) {
		return false
	}
	for kind, prefix := range map[string]string{"labelSelector": "metadata.labels.", "fieldSelector": ""} {
		field, want, given := strings.Cut(r.URL.Query().Get(kind), "=")
		var value any = o
		for key := range strings.SplitSeq(prefix+field, ".") {
			inner, _ := value.(object)
			value = inner[key]
		}
		if given && value != want {
			return false
		}
	}
	return true
}
