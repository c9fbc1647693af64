package oci

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/test/registry"
)

// The distribution spec leaves logins open, and registries differ in how they ask for more rights.
func TestAPushAfterAPullGetsItsScope(t *testing.T) {
	const pull, push = "repository:os/kiln:pull", "repository:os/kiln:pull,push"
	set, doc := image(t)
	for name, c := range map[string]struct {
		// status and offer refuse a token that may only pull. %s is the token server.
		status int
		offer  string
	}{
		"403 with a challenge": {403, `Bearer realm="%s",scope="` + push + `",error="insufficient_scope"`},
		"403 alone":            {403, ""},
		"no scope":             {401, `Bearer realm="%s"`},
		"push alone":           {401, `Bearer realm="%s",scope="repository:os/kiln:push"`},
		"two scopes":           {401, `Bearer realm="%s",scope="` + push + ` registry:catalog:*"`},
		"among other schemes":  {401, `Negotiate, Bearer realm="%s", Basic realm="other"`},
	} {
		store := memoryRegistry()
		r := serve(t, Access{}, func(w http.ResponseWriter, r *http.Request) {
			token, realm := r.Header.Get("Authorization"), "https://"+r.Host+"/token"
			switch asked := r.URL.Query()["scope"]; {
			case r.URL.Path == "/token" && slices.Contains(asked, push):
				fmt.Fprint(w, `{"token": "push"}`)
			case r.URL.Path == "/token":
				fmt.Fprint(w, `{"token": "pull"}`)
			case token == "":
				w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm=%q,scope=%q`, realm, pull))
				w.WriteHeader(http.StatusUnauthorized)
			case token == "Bearer push" || r.Method == http.MethodGet || r.Method == http.MethodHead:
				store.ServeHTTP(w, r)
			default:
				w.Header().Set("WWW-Authenticate", strings.Replace(c.offer, "%s", realm, 1))
				w.WriteHeader(c.status)
			}
		})
		_, err := r.Manifest(t.Context(), "v1")
		wantError(t, err, "not found")
		if err := new(Transfer).Copy(t.Context(), set, r, doc, "v1"); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAnUploadsQueryIsKeptAsItCame(t *testing.T) {
	const query = "z=a;b&state=%7e"
	d := new(Set).AddBlob("a/b", []byte("blob"))
	r := serve(t, Access{}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "/session?"+query)
		if r.Method == http.MethodPut && r.URL.RawQuery != query+"&digest=sha256%3A"+d.Digest.Encoded() {
			t.Errorf("it sent %s", r.URL.RawQuery)
		}
	})
	must(t, r.PutBlob(t.Context(), d, func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("blob")), nil }))
}

func TestRetryAfterInEitherForm(t *testing.T) {
	for text, want := range map[string]time.Duration{"7": 7 * time.Second, "Sun, 06 Nov 1994 08:49:37 GMT": 30 * time.Second, "86400": time.Minute, "soon": 0, "": 0} {
		if got := RetryAfter(http.Header{"Retry-After": {text}, "Date": {"Sun, 06 Nov 1994 08:49:07 GMT"}}); got != want {
			t.Errorf("%q gives %s", text, got)
		}
	}
}

func TestReferrersComeInPages(t *testing.T) {
	for pages, want := range map[int]int{3: 3, 1 << 20: maxPages} {
		r := serve(t, Access{}, func(w http.ResponseWriter, r *http.Request) {
			n, _ := strconv.Atoi(r.FormValue("page"))
			if n+1 < pages {
				w.Header().Set("Link", fmt.Sprintf(`<%s>; rel="first", <%[1]s?page=%d>; rel="next"`, r.URL.Path, n+1))
			}
			_ = json.NewEncoder(w).Encode(v1.Index{MediaType: v1.MediaTypeImageIndex, Manifests: []v1.Descriptor{{Digest: digest.FromString(r.URL.RawQuery)}}})
		})
		index, err := r.Referrers(t.Context(), digest.FromString("subject"))
		must(t, err)
		if listed, _, err := index.Children(); err != nil || len(listed) != want || listed[0].Digest == listed[1].Digest {
			t.Errorf("%d pages gave %d referrers: %v", pages, len(listed), err)
		}
	}
}

func referrer(t *testing.T, subject Document, artifactType string) (*Set, Document) {
	set := &Set{}
	data, err := json.Marshal(v1.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: v1.MediaTypeImageManifest, ArtifactType: artifactType, Config: set.AddBlob("of/config", []byte("{}")),
		Subject: new(subject.Descriptor()), Annotations: map[string]string{"of": artifactType},
	})
	must(t, err)
	return set, Document{v1.MediaTypeImageManifest, data}
}

func TestAReferrerIsListedUnderATagUnlessTheRegistryListsIt(t *testing.T) {
	_, subject := image(t)
	for header, want := range map[string]string{"": "of/sbom map[of:of/sbom];of/config map[of:];", subject.Digest().String(): ""} {
		store := memoryRegistry()
		r := serve(t, Access{}, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("OCI-Subject", header)
			store.ServeHTTP(w, r)
		})
		for _, artifactType := range []string{"of/sbom", "", "of/sbom"} {
			set, doc := referrer(t, subject, artifactType)
			must(t, new(Transfer).Copy(t.Context(), set, r, doc, "latest"))
		}
		index, err := r.Manifest(t.Context(), "sha256-"+subject.Digest().Encoded())
		if want == "" {
			wantError(t, err, "not found")
			continue
		}
		must(t, err)
		listed, _, err := index.Children()
		must(t, err)
		got := ""
		for _, d := range listed {
			_, err := Get(t.Context(), r, d.Digest.String())
			must(t, err)
			got += fmt.Sprintf("%s %v;", d.ArtifactType, d.Annotations)
		}
		if got != want {
			t.Errorf("the tag lists %s", got)
		}
	}
}

func TestAReferrersTagThatIsNoIndexIsLeftAlone(t *testing.T) {
	r := serve(t, Access{}, memoryRegistry().ServeHTTP)
	set, subject := image(t)
	tag := ReferrersTag(subject.Digest())
	must(t, new(Transfer).Copy(t.Context(), set, r, subject, tag))
	set, doc := referrer(t, subject, "of/sbom")
	wantError(t, new(Transfer).Copy(t.Context(), set, r, doc), "delete that tag")
	if got, err := r.Manifest(t.Context(), tag); err != nil || got.Digest() != subject.Digest() {
		t.Errorf("the tag has %s: %v", got.Digest(), err)
	}
}

func TestDockerRegistryTakesTheListOfReferrers(t *testing.T) {
	site := registry.Start(t)
	ca, err := os.ReadFile(site.CAFile)
	must(t, err)
	r, err := NewRepository(Reference{Host: site.Host, Repository: "app"}, Access{CA: ca, Login: Login{Username: registry.Username, Password: registry.Password}})
	must(t, err)
	_, subject := image(t)
	set, doc := referrer(t, subject, "of/sbom")
	must(t, new(Transfer).Copy(t.Context(), set, r, doc))
	index, err := r.Manifest(t.Context(), ReferrersTag(subject.Digest()))
	must(t, err)
	if listed, _, err := index.Children(); err != nil || len(listed) != 1 || listed[0].Digest != doc.Digest() || listed[0].ArtifactType != "of/sbom" {
		t.Errorf("the tag has %s: %v", index.Data, err)
	}
}
