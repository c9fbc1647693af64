package dist

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/builder/source"
	"github.com/kiln/kiln/manifests"
)

// Pushed is an image in a registry.
type Pushed struct {
	// Reference has the tag and the digest.
	Reference string    `json:"reference"`
	Digest    string    `json:"digest"`
	Arches    []string  `json:"arches"`
	Signed    bool      `json:"signed"`
	Bytes     oci.Stats `json:"bytes"`
}

// Push builds the image and puts it under ref's tag in to, which is ref's repository. It sets o.Repository and o.Previous.
func Push(ctx context.Context, img manifests.Image, from source.Options, o PackOptions, to *oci.Repository, ref oci.Reference, transfer *oci.Transfer) (Pushed, error) {
	// This also shows a wrong login or CA before a long build.
	previous, unusable, err := imagesUnder(ctx, to, ref.Tag, o.Key)
	if err != nil {
		return Pushed{}, err
	}
	o.Repository, o.Previous = ref.Name(), previous
	packed, err := Pack(ctx, img, from, o)
	if err != nil {
		return Pushed{}, err
	}
	defer packed.Close()
	for arch, why := range unusable {
		if !slices.Contains(packed.Arches, arch) {
			from.Progress.Warn(fmt.Sprintf("the tag's %s image %s and is left out; add %[1]s to --arch to have both", arch, why))
		}
	}

	from.Progress.Phase("Pushing to " + ref.String())
	push := artifact.Push{Transfer: transfer, From: packed.Set, To: to, Key: o.Key, Warn: from.Progress.Warn}
	if ref.Digest, err = push.Run(ctx, packed.Index, ref.Tag); err != nil {
		return Pushed{}, err
	}
	from.Progress.Phase(fmt.Sprintf("Pushed %s: %s", strings.Join(packed.Arches, " and "), transfer.Stats()))
	return Pushed{ref.String(), ref.Digest.String(), packed.Arches, o.Key != nil, transfer.Stats()}, nil
}

// imagesUnder returns the Kiln images that a tag has, and by architecture what is wrong with
// the others: they cannot be read, or key did not sign them and so must not come to vouch for them.
func imagesUnder(ctx context.Context, src oci.Source, tag string, key *cosign.PrivateKey) (images []artifact.Image, unusable map[string]string, err error) {
	doc, err := oci.Get(ctx, src, tag)
	if errors.Is(err, oci.ErrNotFound) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	trusted := key == nil || key.Public.Verify(ctx, src, doc) == nil
	unusable = map[string]string{}
	for _, arch := range []string{"amd64", "arm64"} {
		switch im, err := artifact.Open(ctx, src, doc.Digest().String(), arch, nil); {
		case errors.Is(err, oci.ErrUnavailable):
			return nil, nil, err
		case err != nil && slices.Contains(artifact.Arches(doc), arch):
			unusable[arch] = fmt.Sprintf("cannot be read (%v)", err)
		case err != nil: // Whatever else the tag holds is replaced.
		case trusted:
			images = append(images, im)
		default:
			unusable[arch] = "was not signed with this key"
		}
	}
	return images, unusable, nil
}
