package cosign

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/oci"
)

// Limits on what is read for one manifest.
const (
	maxSignatures = 100
	maxSignature  = 1 << 20
)

const (
	bundleType    = "application/vnd.dev.sigstore.bundle.v0.3+json"
	statementType = "application/vnd.in-toto+json"
	signPredicate = "https://sigstore.dev/cosign/sign/v1"
)

// ErrUnverified is wrapped when nothing shows that the key signed a manifest.
var ErrUnverified = errors.New("refused")

// verdict gathers what the signatures of one manifest show.
type verdict struct {
	key          *PublicKey
	seen, proven bool
}

func (v *verdict) weigh(good bool) { v.seen, v.proven = true, v.proven || good }

// Verify succeeds if the key signed doc: by a seal, under its Tag as Kiln and cosign 2
// do, or in a Sigstore bundle as cosign 3 does. Digests then vouch for all that doc leads to.
// For a wrapper, the seal of what it wraps will do: nothing else in it is read.
func (k *PublicKey) Verify(ctx context.Context, src oci.Source, doc oci.Document) error {
	v := verdict{key: k}
	root, _, failure := oci.Unwrap(ctx, src, doc)
	if failure != nil {
		return failure
	}
	v.seal(root)
	for _, look := range []func(context.Context, oci.Source, digest.Digest) error{v.claims, v.tagged, v.referred} {
		if !v.proven {
			if err := look(ctx, src, doc.Digest()); failure == nil {
				failure = err
			}
		}
	}
	switch {
	case v.proven:
		return nil
	case failure != nil:
		return fmt.Errorf("reading the signatures of %s: %w", doc.Digest(), failure)
	case v.seen:
		return fmt.Errorf("%w: no signature of %s matches the public key; another key signed it, or it was altered since", ErrUnverified, doc.Digest())
	}
	return fmt.Errorf("%w: %s is not signed, and a public key was given; sign it with --key where it is made", ErrUnverified, doc.Digest())
}

func (v *verdict) claims(ctx context.Context, src oci.Source, d digest.Digest) error {
	layers, err := signatures(ctx, src, d)
	if err != nil {
		return err
	}
	for _, layer := range layers {
		payload, err := oci.Read(ctx, src, layer, maxSignature)
		if err != nil {
			return err
		}
		var c claim
		signature, err := base64.StdEncoding.DecodeString(layer.Annotations[signatureAnnotation])
		v.weigh(err == nil && v.key.signed(payload, signature) && json.Unmarshal(payload, &c) == nil &&
			c.Critical.Type == claimKind && c.Critical.Image.Digest == d)
	}
	return nil
}

// tagged reads the list that clients keep where a registry keeps none.
func (v *verdict) tagged(ctx context.Context, src oci.Source, d digest.Digest) error {
	index, err := src.Manifest(ctx, oci.ReferrersTag(d))
	if errors.Is(err, oci.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return v.bundles(ctx, src, d, index)
}

// referred reads the registry's own list, which alone grows once it has one.
func (v *verdict) referred(ctx context.Context, src oci.Source, d digest.Digest) error {
	registry, ok := src.(*oci.Repository)
	if !ok {
		return nil
	}
	index, err := registry.Referrers(ctx, d)
	if errors.Is(err, oci.ErrUnavailable) {
		return err
	} else if err != nil {
		return ctx.Err() // Registries that lack this API refuse it in many ways.
	}
	return v.bundles(ctx, src, d, index)
}

func (v *verdict) bundles(ctx context.Context, src oci.Source, d digest.Digest, index oci.Document) error {
	referrers, _, err := index.Children()
	if err != nil {
		return err
	}
	for _, referrer := range referrers[:min(len(referrers), maxSignatures)] {
		doc, err := oci.Get(ctx, src, referrer.Digest.String())
		if err != nil {
			return err
		}
		_, blobs, _ := doc.Children() // Anything may refer to an image.
		if i := slices.IndexFunc(blobs, func(d v1.Descriptor) bool { return d.MediaType == bundleType }); i >= 0 && blobs[i].Size <= maxSignature {
			data, err := oci.Read(ctx, src, blobs[i], maxSignature)
			if err != nil {
				return err
			}
			v.weigh(v.key.signedBundle(data, d))
		}
	}
	return nil
}

// signedBundle takes only a statement that signs d, and no other attestation about it.
func (k *PublicKey) signedBundle(data []byte, d digest.Digest) bool {
	type (
		signature struct{ Sig []byte }
		subject   struct{ Digest map[string]string }
	)
	var bundle struct {
		DSSEEnvelope struct {
			Payload     []byte
			PayloadType string
			Signatures  []signature
		}
	}
	var statement struct {
		PredicateType string
		Subject       []subject
	}
	envelope := &bundle.DSSEEnvelope
	if json.Unmarshal(data, &bundle) != nil || envelope.PayloadType != statementType || json.Unmarshal(envelope.Payload, &statement) != nil {
		return false
	}
	message := fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(statementType), statementType, len(envelope.Payload), envelope.Payload)
	return statement.PredicateType == signPredicate && len(envelope.Signatures) <= maxSignatures &&
		slices.ContainsFunc(statement.Subject, func(s subject) bool { return s.Digest["sha256"] == d.Encoded() }) &&
		slices.ContainsFunc(envelope.Signatures, func(s signature) bool { return k.signed(message, s.Sig) })
}
