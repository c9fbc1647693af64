package dist

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/oci/cosign"
)

func signingKey(t *testing.T) *cosign.PrivateKey {
	raw, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	fixture.Must(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(raw)
	fixture.Must(t, err)
	key, err := cosign.ParsePrivateKey(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil)
	fixture.Must(t, err)
	return key
}

func TestAPushKeepsOnlyWhatItsKeySigned(t *testing.T) {
	_, u, _ := packed(t)
	set, own := u.Image.Source.(*oci.Set), signingKey(t)
	lost := oci.Document{MediaType: v1.MediaTypeImageManifest, Data: []byte("{}")}
	index, err := artifact.AddIndex(set, "demo", []v1.Descriptor{artifact.Entry(u.Image.Manifest, "amd64"), artifact.Entry(lost, "arm64")}, own)
	fixture.Must(t, err)
	set.AddManifest(index, "v1")
	for key, why := range map[*cosign.PrivateKey]string{nil: "", own: "", signingKey(t): "was not signed with this key"} {
		images, unusable, err := imagesUnder(t.Context(), set, "v1", key)
		if err != nil || (len(images) == 1) != (why == "") || unusable["amd64"] != why || !strings.HasPrefix(unusable["arm64"], "cannot be read") {
			t.Errorf("it keeps %d, and leaves out %q (%v); want %q for amd64", len(images), unusable, err, why)
		}
	}
	if images, unusable, err := imagesUnder(t.Context(), set, "new", own); len(images)+len(unusable) > 0 || err != nil {
		t.Errorf("a new tag has %v and %q (%v)", images, unusable, err)
	}
}
