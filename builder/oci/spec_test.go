package oci

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	served "github.com/google/go-containerregistry/pkg/registry"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/registry"
)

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
		must.Do(err)
		if listed, _, err := index.Children(); err != nil || len(listed) != want || listed[0].Digest == listed[1].Digest {
			t.Errorf("%d pages gave %d referrers: %v", pages, len(listed), err)
		}
	}
}

func referrer(subject Document, artifactType string) (*Set, Document) {
	set := &Set{}
	data, err := json.Marshal(v1.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: v1.MediaTypeImageManifest, ArtifactType: artifactType, Config: set.AddBlob("of/config", []byte("{}")),
		Subject: new(subject.Descriptor()), Annotations: map[string]string{"of": artifactType},
	})
	must.Do(err)
	return set, Document{v1.MediaTypeImageManifest, data}
}

func TestAReferrerIsListedUnderATagUnlessTheRegistryListsIt(t *testing.T) {
	_, subject := image()
	for lists, want := range map[bool]string{false: "of/config map[of:];of/sbom map[of:of/sbom];", true: ""} {
		r := serve(t, Access{}, memoryRegistry(served.WithReferrersSupport(lists)).ServeHTTP)
		for _, artifactType := range []string{"of/sbom", "", "of/sbom"} {
			set, doc := referrer(subject, artifactType)
			must.Do(new(Transfer).Copy(t.Context(), set, r, doc, "latest"))
		}
		index, err := r.Manifest(t.Context(), "sha256-"+subject.Digest().Encoded())
		if want == "" {
			wantError(t, err, "not found")
			continue
		}
		must.Do(err)
		listed, _, err := index.Children()
		must.Do(err)
		slices.SortFunc(listed, func(a, b v1.Descriptor) int { return strings.Compare(a.ArtifactType, b.ArtifactType) })
		got := ""
		for _, d := range listed {
			_, err := Get(t.Context(), r, d.Digest.String())
			must.Do(err)
			got += fmt.Sprintf("%s %v;", d.ArtifactType, d.Annotations)
		}
		if got != want {
			t.Errorf("the tag lists %s", got)
		}
	}
}

func TestAReferrersTagThatIsNoIndexIsLeftAlone(t *testing.T) {
	r := serve(t, Access{}, memoryRegistry().ServeHTTP)
	set, subject := image()
	tag := ReferrersTag(subject.Digest())
	must.Do(new(Transfer).Copy(t.Context(), set, r, subject, tag))
	set, doc := referrer(subject, "of/sbom")
	wantError(t, new(Transfer).Copy(t.Context(), set, r, doc), "delete that tag")
	if got, err := r.Manifest(t.Context(), tag); err != nil || got.Digest() != subject.Digest() {
		t.Errorf("the tag has %s: %v", got.Digest(), err)
	}
}

func TestDockerRegistryTakesTheListOfReferrers(t *testing.T) {
	r := inSite(registry.Start(t), siteLogin)
	_, subject := image()
	set, doc := referrer(subject, "of/sbom")
	must.Do(new(Transfer).Copy(t.Context(), set, r, doc))
	index, err := r.Manifest(t.Context(), ReferrersTag(subject.Digest()))
	must.Do(err)
	if listed, _, err := index.Children(); err != nil || len(listed) != 1 || listed[0].Digest != doc.Digest() || listed[0].ArtifactType != "of/sbom" {
		t.Errorf("the tag has %s: %v", index.Data, err)
	}
}
