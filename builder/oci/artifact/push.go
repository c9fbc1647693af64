package artifact

import (
	"context"
	"errors"
	"fmt"

	"github.com/opencontainers/go-digest"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/cosign"
)

// Push copies an image to a registry with its signatures, in a wrapper if the registry takes it only so.
type Push struct {
	Transfer *oci.Transfer
	From     oci.Source
	To       *oci.Repository
	// Key, if not nil, signs a wrapper for cosign. Kiln needs only the seal inside.
	Key  *cosign.PrivateKey
	Warn func(string)
}

// Run returns the digest that the tag has. The tag moves last, so it never names what is not signed yet.
func (p Push) Run(ctx context.Context, root oci.Document, tag string) (digest.Digest, error) {
	stored, err := p.Transfer.CopyOrWrap(ctx, p.From, p.To, root)
	if err != nil {
		return "", err
	}
	if stored.Digest() == root.Digest() {
		err = cosign.CopySignatures(ctx, p.Transfer, p.From, p.To, root.Digest())
	} else {
		p.Warn(p.To.Name() + " refuses the image's media types or its number of layers, so it is stored in a wrapper; " +
			"nodes of Kiln's first release cannot read that, so upgrade those from a file")
		err = p.signWrapper(ctx, stored.Digest())
	}
	if err != nil {
		return "", fmt.Errorf("copying the signature: %w", err)
	}
	return stored.Digest(), p.To.PutManifest(ctx, tag, stored)
}

func (p Push) signWrapper(ctx context.Context, d digest.Digest) error {
	if p.Key == nil {
		return nil
	}
	set := &oci.Set{}
	if err := p.Key.Sign(set, p.To.Name(), d); err != nil {
		return err
	}
	err := cosign.CopySignatures(ctx, p.Transfer, set, p.To, d)
	if errors.Is(err, oci.ErrUnsupported) {
		p.Warn(p.To.Name() + " refuses cosign's signatures too, so only Kiln can verify the image")
		return nil
	}
	return err
}
