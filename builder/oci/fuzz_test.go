package oci

import (
	"net/url"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// What a reference names goes into URLs, so it must not lead out of its repository.
func FuzzParseReference(f *testing.F) {
	f.Add("[::1]:5000/os/kiln:v1@sha256:" + strings.Repeat("a", 64))
	f.Add("r.example/a/../b")
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := ParseReference(text)
		if err != nil {
			return
		}
		if strings.ContainsAny(ref.Repository+ref.Tag, "?#%@ ") || strings.Contains("/"+ref.Repository+"/", "/../") || strings.ContainsAny(ref.Host, "/?#@") {
			t.Errorf("%q gives %+v", text, ref)
		}
		if again, err := ParseReference(ref.String()); err != nil || again != ref {
			t.Errorf("%q prints as %s, which gives %+v (%v)", text, ref, again, err)
		}
	})
}

func FuzzChildren(f *testing.F) {
	sum := `{"digest": "sha256:` + strings.Repeat("a", 64) + `", "size": 1}`
	f.Add(true, `{"manifests": [`+sum+`]}`)
	f.Add(false, `{"config": `+sum+`, "layers": [{"digest": "sha256:../.."}]}`)
	f.Fuzz(func(t *testing.T, index bool, text string) {
		doc := Document{map[bool]string{true: v1.MediaTypeImageIndex, false: dockerManifest}[index], []byte(text)}
		documents, blobs, _ := doc.Children()
		for _, d := range append(documents, blobs...) {
			if hex, ok := strings.CutPrefix(string(d.Digest), "sha256:"); !ok || len(hex) != 64 || strings.Trim(hex, "0123456789abcdef") != "" || d.Size < 0 {
				t.Errorf("it points at %+v", d)
			}
		}
	})
}

// Whatever a registry names as its realm must reach the guard as it was written.
func FuzzRealm(f *testing.F) {
	f.Add("https://r.example/token?account=a&realm=b")
	f.Fuzz(func(t *testing.T, realm string) {
		realm = strings.ReplaceAll(realm, `"`, "")
		aliased := realmParameter.ReplaceAllStringFunc(`Bearer realm="`+realm+`",service=s`, aliasRealm)
		alias, err := url.Parse(realmParameter.FindStringSubmatch(aliased)[1])
		if err != nil || alias.Host != tokenAlias || alias.Query().Get("realm") != realm {
			t.Errorf("%q gives %s: %v", realm, aliased, err)
		}
	})
}
