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

const (
	claimType           = "application/vnd.dev.cosign.simplesigning.v1+json"
	claimKind           = "cosign container image signature"
	signatureAnnotation = "dev.cosignproject.cosign/signature"
)

// claim is cosign's "simple signing" payload.
type claim struct {
	Critical struct {
		Identity struct {
			Reference string `json:"docker-reference"`
		} `json:"identity"`
		Image struct {
			Digest digest.Digest `json:"docker-manifest-digest"`
		} `json:"image"`
		Type string `json:"type"`
	} `json:"critical"`
	Optional json.RawMessage `json:"optional"`
}

// Tag is where the signatures of a manifest are kept.
func Tag(d digest.Digest) string { return oci.ReferrersTag(d) + ".sig" }

// Sign adds to set a signature of d, under Tag(d). It states the repository's
// name, which no verifier holds it to.
func (k *PrivateKey) Sign(set *oci.Set, repository string, d digest.Digest) error {
	var c claim
	c.Critical.Identity.Reference, c.Critical.Image.Digest, c.Critical.Type = repository, d, claimKind
	payload, err := json.Marshal(c)
	if err != nil {
		return err
	}
	signature, err := k.sign(payload)
	if err != nil {
		return err
	}
	layer := set.AddBlob(claimType, payload)
	layer.Annotations = map[string]string{signatureAnnotation: base64.StdEncoding.EncodeToString(signature)}
	doc, _, err := set.NewImage(v1.Platform{}, []v1.Descriptor{layer})
	set.AddManifest(doc, Tag(d))
	return err
}

// signatures returns the layers under Tag(d), each of which is one.
func signatures(ctx context.Context, src oci.Source, d digest.Digest) ([]v1.Descriptor, error) {
	doc, err := src.Manifest(ctx, Tag(d))
	if errors.Is(err, oci.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	_, blobs, err := doc.Children()
	if len(blobs) > maxSignatures {
		return nil, fmt.Errorf("%s has over %d signatures, which is the limit", d, maxSignatures)
	}
	return slices.DeleteFunc(blobs, func(d v1.Descriptor) bool { return d.MediaType != claimType }), err
}

// CopySignatures copies those under Tag(d), and keeps those that dst has from others.
func CopySignatures(ctx context.Context, t *oci.Transfer, src oci.Source, dst *oci.Repository, d digest.Digest) error {
	ours, err := signatures(ctx, src, d)
	if err != nil || len(ours) == 0 {
		return err
	}
	theirs, err := signatures(ctx, dst, d)
	if err != nil {
		return err
	}
	if err := t.Blobs(ctx, src, dst, ours); err != nil {
		return err
	}
	ours = slices.DeleteFunc(ours, func(a v1.Descriptor) bool {
		return slices.ContainsFunc(theirs, func(b v1.Descriptor) bool {
			return a.Digest == b.Digest && a.Annotations[signatureAnnotation] == b.Annotations[signatureAnnotation]
		})
	})
	if len(ours) == 0 {
		return nil
	}
	var set oci.Set
	doc, config, err := set.NewImage(v1.Platform{}, append(theirs, ours...))
	if err == nil {
		err = t.Blobs(ctx, &set, dst, []v1.Descriptor{config})
	}
	if err != nil {
		return err
	}
	return dst.PutManifest(ctx, Tag(d), doc)
}
