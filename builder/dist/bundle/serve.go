package bundle

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/kiln/kiln/builder/oci"
)

// server is the reading half of the OCI distribution API.
type server struct {
	file         *File
	login        oci.Login
	missed       func(*http.Request)
	repositories map[string]served
}

type served struct {
	tags map[string]digest.Digest
	// types are those of the repository's manifests, and empty for its blobs.
	types map[digest.Digest]string
}

// Registry answers for the bundle's entries, straight from its file. It asks for
// the login, unless that is empty, and tells missed of each image that it was asked for and lacks.
func (f *File) Registry(ctx context.Context, login oci.Login, missed func(*http.Request)) (http.Handler, error) {
	s := server{f, login, missed, map[string]served{}}
	for _, e := range f.Entries {
		docs, blobs, err := f.walk(ctx, e)
		if err != nil {
			return nil, err
		}
		repo, ok := s.repositories[e.Repository]
		if !ok {
			repo = served{map[string]digest.Digest{}, map[digest.Digest]string{}}
			s.repositories[e.Repository] = repo
		}
		if e.Tag != "" {
			repo.tags[e.Tag] = e.Digest
		}
		for _, d := range blobs {
			if _, ok := repo.types[d.Digest]; !ok {
				repo.types[d.Digest] = ""
			}
		}
		for _, doc := range docs {
			repo.types[doc.Digest()] = doc.MediaType
		}
	}
	return s, nil
}

var route = regexp.MustCompile(`^/v2/(.+)/(manifests|blobs|tags)/([^/]+)$`)

func (s server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Docker-Distribution-API-Version", "registry/2.0")
	path := route.FindStringSubmatch(r.URL.Path)
	switch {
	case !s.admits(r):
		w.Header().Set("WWW-Authenticate", `Basic realm="kiln bundle"`)
		refuse(w, http.StatusUnauthorized, "UNAUTHORIZED", "a login is required")
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		refuse(w, http.StatusMethodNotAllowed, "UNSUPPORTED", "a bundle cannot be written to")
	case r.URL.Path == "/v2/" || r.URL.Path == "/v2":
		answer(w, http.StatusOK, struct{}{})
	case r.URL.Path == "/v2/_catalog":
		answer(w, http.StatusOK, map[string][]string{"repositories": page(w, r, slices.Sorted(maps.Keys(s.repositories)))})
	case path == nil || s.repositories[path[1]].types == nil:
		if path != nil {
			s.missed(r)
		}
		refuse(w, http.StatusNotFound, "NAME_UNKNOWN", "the bundle has no such repository")
	case path[2] == "tags" && path[3] == "list":
		answer(w, http.StatusOK, struct {
			Name string   `json:"name"`
			Tags []string `json:"tags"`
		}{path[1], page(w, r, slices.Sorted(maps.Keys(s.repositories[path[1]].tags)))})
	default:
		s.content(w, r, s.repositories[path[1]], path[2], path[3])
	}
}

func (s server) admits(r *http.Request) bool {
	user, password, _ := r.BasicAuth()
	got, want := sha256.Sum256([]byte(user+":"+password)), sha256.Sum256([]byte(s.login.Username+":"+s.login.Password))
	return s.login == oci.Login{} || subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

func (s server) content(w http.ResponseWriter, r *http.Request, repo served, kind, ref string) {
	d, tagged := repo.tags[ref]
	if !tagged || kind == "blobs" {
		d = digest.Digest(ref)
	}
	mediaType, listed := repo.types[d]
	blob, _ := s.file.find(d)
	switch {
	case kind == "blobs" && listed && blob != nil:
		mediaType = "application/octet-stream"
	case kind == "blobs":
		refuse(w, http.StatusNotFound, "BLOB_UNKNOWN", "the bundle has no such blob")
		return
	case kind != "manifests" || mediaType == "":
		s.missed(r)
		refuse(w, http.StatusNotFound, "MANIFEST_UNKNOWN", "the bundle has no such manifest")
		return
	}
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("Docker-Content-Digest", d.String())
	w.Header().Set("ETag", strconv.Quote(d.String()))
	http.ServeContent(w, r, "", time.Time{}, blob)
}

// page returns the part of a sorted list that the request asks for, and links to the next.
func page(w http.ResponseWriter, r *http.Request, names []string) []string {
	query := r.URL.Query()
	names = append([]string{}, slices.DeleteFunc(names, func(name string) bool { return name <= query.Get("last") })...)
	n, err := strconv.Atoi(query.Get("n"))
	if err != nil || n < 0 || n >= len(names) {
		return names
	}
	if n > 0 {
		next := url.Values{"n": {strconv.Itoa(n)}, "last": {names[n-1]}}
		w.Header().Set("Link", "<"+r.URL.Path+"?"+next.Encode()+`>; rel="next"`)
	}
	return names[:n]
}

func refuse(w http.ResponseWriter, status int, code, message string) {
	answer(w, status, map[string][]map[string]string{"errors": {{"code": code, "message": message}}})
}

func answer[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The client may have gone.
}
