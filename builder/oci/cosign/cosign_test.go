package cosign

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/secure-systems-lab/go-securesystemslib/encrypted"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/manifests"
)

func value[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func encode(kind string, key crypto.Signer) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: value(x509.MarshalPKCS8PrivateKey(key))})
}

func newKey() *PrivateKey {
	return value(ParsePrivateKey(encode("PRIVATE KEY", value(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))), nil))
}

func index(title string) oci.Document {
	return oci.Document{MediaType: v1.MediaTypeImageIndex, Data: value(json.Marshal(v1.Index{
		Annotations: map[string]string{SealAnnotation: "", "title": title},
	}))}
}

func TestSealCoversEveryByte(t *testing.T) {
	rsaKey := value(ParsePrivateKey(encode("PRIVATE KEY", value(rsa.GenerateKey(rand.Reader, 2048))), nil))
	for _, key := range []*PrivateKey{newKey(), rsaKey} {
		doc, public := value(key.Seal(index("one"))), value(ParsePublicKey(key.Public.PEM()))
		if err := public.Verify(t.Context(), &oci.Set{}, doc); err != nil || !bytes.Equal(doc.Data, value(key.Seal(index("one"))).Data) {
			t.Fatalf("the seal does not verify, or does not repeat: %v", err)
		}
		for i := range doc.Data {
			altered := oci.Document{MediaType: doc.MediaType, Data: bytes.Clone(doc.Data)}
			altered.Data[i] ^= 1
			if err := public.Verify(t.Context(), &oci.Set{}, altered); !errors.Is(err, ErrUnverified) {
				t.Errorf("with byte %d flipped: %v", i, err)
			}
		}
	}
}

func TestSignatureHoldsForOneManifest(t *testing.T) {
	key, set, signed, other := newKey(), &oci.Set{}, index("one"), index("two")
	if err := errors.Join(key.Sign(set, "r/kiln", signed.Digest()), key.Public.Verify(t.Context(), set, signed)); err != nil {
		t.Fatal(err)
	}
	want := func(err error, text string) {
		t.Helper()
		if !errors.Is(err, ErrUnverified) || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
	want(newKey().Public.Verify(t.Context(), set, signed), "another key")
	want(key.Public.Verify(t.Context(), set, other), "is not signed")
	set.AddManifest(value(set.Manifest(t.Context(), Tag(signed.Digest()))), Tag(other.Digest()))
	want(key.Public.Verify(t.Context(), set, other), "altered")
}

func sigstoreBundle(key *PrivateKey, predicate, subject string) []byte {
	payload := fmt.Sprintf(`{"predicateType":%q,"subject":[{"digest":{"sha256":%q}}]}`, predicate, subject)
	signature := value(key.sign(fmt.Appendf(nil, "DSSEv1 28 application/vnd.in-toto+json %d %s", len(payload), payload)))
	return fmt.Appendf(nil, `{"dsseEnvelope":{"payload":%s,"payloadType":%q,"signatures":[{"sig":%s}]}}`,
		value(json.Marshal([]byte(payload))), statementType, value(json.Marshal(signature)))
}

// A registry that gains the referrers API keeps its old lists under their tags.
func TestBothListsOfReferrersCount(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.WithReferrersSupport(true), registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	dst := value(oci.NewRepository(oci.Reference{Host: server.Listener.Addr().String(), Repository: "kiln"}, oci.Access{PlainHTTP: true}))
	key, set, doc, transfer := newKey(), &oci.Set{}, index("one"), &oci.Transfer{}
	signature := oci.Document{MediaType: v1.MediaTypeImageManifest, Data: value(json.Marshal(v1.Manifest{
		Subject: new(doc.Descriptor()), Config: set.AddBlob(v1.MediaTypeEmptyJSON, []byte("{}")),
		Layers: []v1.Descriptor{set.AddBlob(bundleType, sigstoreBundle(key, signPredicate, doc.Digest().Encoded()))},
	}))}
	err := errors.Join(transfer.Copy(t.Context(), set, dst, signature), transfer.Copy(t.Context(), set, dst, index("stale"), oci.ReferrersTag(doc.Digest())))
	if err := errors.Join(err, key.Public.Verify(t.Context(), dst, doc)); err != nil {
		t.Error(err)
	}
}

func TestBundleMustSignThisManifest(t *testing.T) {
	key, d := newKey(), index("one").Digest()
	bundle := func(predicate, subject string) []byte { return sigstoreBundle(key, predicate, subject) }
	if good := bundle(signPredicate, d.Encoded()); !key.Public.signedBundle(good, d) || newKey().Public.signedBundle(good, d) {
		t.Error("the key does not decide")
	}
	if key.Public.signedBundle(bundle("https://example.com/scan", d.Encoded()), d) || key.Public.signedBundle(bundle(signPredicate, index("two").Digest().Encoded()), d) {
		t.Error("an attestation, or another manifest's signature, passes")
	}
}

func TestCopyKeepsOthersSignatures(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	dst := value(oci.NewRepository(oci.Reference{Host: server.Listener.Addr().String(), Repository: "kiln"}, oci.Access{PlainHTTP: true}))
	first, second, doc := newKey(), newKey(), index("one")
	for _, key := range []*PrivateKey{first, second, first} {
		set := &oci.Set{}
		if err := errors.Join(key.Sign(set, "r/kiln", doc.Digest()), CopySignatures(t.Context(), &oci.Transfer{}, set, dst, doc.Digest())); err != nil {
			t.Fatal(err)
		}
	}
	err := errors.Join(first.Public.Verify(t.Context(), dst, doc), second.Public.Verify(t.Context(), dst, doc))
	if n := len(value(signatures(t.Context(), dst, doc.Digest()))); err != nil || n != 2 {
		t.Errorf("%d signatures: %v", n, err)
	}
}

func TestKeyFiles(t *testing.T) {
	der := value(x509.MarshalPKCS8PrivateKey(newKey().signer))
	locked := pem.EncodeToMemory(&pem.Block{
		Type: "ENCRYPTED SIGSTORE PRIVATE KEY", Bytes: value(encrypted.EncryptWithCustomKDFParameters(der, []byte("right"), encrypted.Legacy)),
	})
	parse := func(text []byte, password string) error {
		_, err := ParsePrivateKey(text, func() ([]byte, error) { return []byte(password), nil })
		return err
	}
	if err := parse(bytes.ReplaceAll(locked, []byte("\n"), []byte("\r\n")), "right"); err != nil {
		t.Error(err)
	}
	for want, text := range map[string][]byte{
		"password does not open": locked, "no private key": newKey().Public.PEM(), "cosign.key": []byte("text"),
		"P-256": encode("PRIVATE KEY", value(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))),
	} {
		if err := parse(text, "wrong"); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
