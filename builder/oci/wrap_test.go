package oci

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/registry"
)

// Each manifest lists as many layers as MaxDocument has room for.
func TestTheLargestArtifactFitsAWrapper(t *testing.T) {
	set, index := &Set{}, v1.Index{MediaType: v1.MediaTypeImageIndex}
	for _, arch := range []string{"amd64", "arm64"} {
		m := v1.Manifest{MediaType: v1.MediaTypeImageManifest, Config: set.AddBlob("a/b", []byte(arch))}
		for i := range MaxDocument / 150 {
			m.Layers = append(m.Layers, v1.Descriptor{MediaType: "a/b", Digest: digest.FromString(fmt.Sprint(arch, i)), Size: 4 << 20})
		}
		data, err := json.Marshal(m)
		must.Do(err)
		doc := Document{m.MediaType, data}
		set.AddManifest(doc)
		entry := doc.Descriptor()
		entry.Platform = &v1.Platform{OS: "linux", Architecture: arch}
		index.Manifests = append(index.Manifests, entry)
	}
	data, err := json.Marshal(index)
	must.Do(err)
	root := Document{index.MediaType, data}
	var w wrapping
	must.Do(w.wrap(t.Context(), set, root))
	listed := map[digest.Digest]bool{}
	for _, doc := range w.docs {
		_, blobs, err := doc.Children()
		if err != nil || len(blobs) > registry.Strictest.Layers || len(doc.Data) > registry.Strictest.Bytes {
			t.Fatalf("a manifest has %d blobs and %d bytes: %v", len(blobs), len(doc.Data), err)
		}
		for _, d := range blobs {
			listed[d.Digest] = true
		}
	}
	docs, blobs, err := Walk(t.Context(), set, root)
	must.Do(err)
	for _, doc := range docs {
		blobs = append(blobs, doc.Descriptor())
	}
	for _, d := range blobs {
		if !listed[d.Digest] {
			t.Fatalf("no manifest keeps %s from being collected", d.Digest)
		}
	}
}

// Earlier releases cannot read a wrapper, so a failure that it would not cure must not bring one.
func TestOnlyARefusedManifestIsWrapped(t *testing.T) {
	set, doc := image()
	for _, c := range []struct {
		code    int
		reason  string
		wrapped bool
	}{{400, "MANIFEST_INVALID", true}, {413, "", true}, {400, "MANIFEST_BLOB_UNKNOWN", false}, {403, "DENIED", false}, {500, "UNKNOWN", false}} {
		store := memoryRegistry()
		r := serve(t, Access{}, func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/manifests/"+doc.Digest().String()) {
				http.Error(w, fmt.Sprintf(`{"errors": [{"code": %q}]}`, c.reason), c.code)
			} else {
				store.ServeHTTP(w, r)
			}
		})
		stored, err := new(Transfer).CopyOrWrap(t.Context(), set, r, doc)
		if got, _, errInner := Unwrap(t.Context(), r, stored); (err == nil) != c.wrapped || errInner != nil || got.Digest() != doc.Digest() {
			t.Errorf("%+v: %v", c, errors.Join(err, errInner))
		}
	}
}
