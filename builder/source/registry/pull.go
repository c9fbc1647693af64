package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// Limits on one image.
const (
	maxLayers = 256
	maxBytes  = 8 << 30
)

// Pulled is an image, with the blobs of one architecture.
type Pulled struct {
	// Root points at the image's manifest, or at the index that lists it.
	Root  v1.Descriptor
	Blobs map[lock.Digest]tree.Content
	// Arch is the one that the image's configuration states.
	Arch   string
	layers []tree.Content
}

// document is a manifest, an index or a configuration.
type document struct {
	MediaType    types.MediaType
	Manifests    []v1.Descriptor
	Config       json.RawMessage
	Layers       []v1.Descriptor
	Architecture string
}

// Pull fetches the image that ref had when it was locked to digest.
func (c *Client) Pull(ctx context.Context, ref string, digest lock.Digest, arch string) (Pulled, error) {
	src, _, err := c.locate(ref)
	if err != nil {
		return Pulled{}, err
	}
	p := Pulled{Blobs: map[lock.Digest]tree.Content{}}
	if err := src.pull(ctx, &p, digest, arch); err != nil {
		return Pulled{}, fmt.Errorf("pulling %s: %w", ref, err)
	}
	return p, nil
}

func (s *source) pull(ctx context.Context, p *Pulled, digest lock.Digest, arch string) error {
	content, err := s.document(ctx, digest)
	if err != nil {
		return err
	}
	doc, err := decode(content)
	if err != nil {
		return err
	}
	p.Blobs[digest] = content
	if len(p.Blobs) == 1 {
		p.Root = v1.Descriptor{MediaType: doc.MediaType, Size: content.Size, Digest: v1.Hash{Algorithm: "sha256", Hex: digest.Hex()}}
	}
	if doc.MediaType.IsIndex() && len(p.Blobs) == 1 {
		i := choose(doc.Manifests, arch)
		if i < 0 {
			return manifests.Inputf("it has no image for linux/%s", arch)
		}
		child, err := lock.ParseDigest(doc.Manifests[i].Digest.String())
		if err != nil {
			return err
		}
		return s.pull(ctx, p, child, arch)
	}
	var config v1.Descriptor
	if !doc.MediaType.IsImage() || json.Unmarshal(doc.Config, &config) != nil || len(doc.Layers) > maxLayers {
		return manifests.Inputf("it is not an OCI or Docker image of at most %d layers", maxLayers)
	}
	parts, room := append(slices.Clone(doc.Layers), config), int64(maxBytes)
	for _, d := range parts {
		if d.Size <= 0 || d.Size > room {
			return manifests.Inputf("an image may have at most %d GiB, and must state the size of each layer", maxBytes>>30)
		}
		room -= d.Size
	}
	var blobs []tree.Content
	for _, d := range parts {
		blob, err := s.blob(ctx, d.Digest.String(), d.Size)
		if err != nil {
			return err
		}
		if blob.Size != d.Size {
			return fmt.Errorf("%s has %d bytes, and the manifest says %d", d.Digest, blob.Size, d.Size)
		}
		p.Blobs[blob.SHA256], blobs = blob, append(blobs, blob)
	}
	p.layers = blobs[:len(doc.Layers)]
	doc, err = decode(blobs[len(doc.Layers)])
	p.Arch = doc.Architecture
	return err
}

func decode(content tree.Content) (doc document, err error) {
	if content.Size > oci.MaxDocument {
		return doc, fmt.Errorf("a manifest or configuration may have at most %d MiB", oci.MaxDocument>>20)
	}
	data, err := content.ReadAll()
	if err != nil {
		return doc, err
	}
	if err := json.Unmarshal(data, &doc); err != nil {
		return doc, err
	}
	// OCI lets a document leave out its own type.
	if doc.MediaType == "" && doc.Manifests != nil {
		doc.MediaType = types.OCIImageIndex
	} else if doc.MediaType == "" {
		doc.MediaType = types.OCIManifestSchema1
	}
	return doc, nil
}

// choose prefers the image for every processor of an architecture, as containerd does:
// it would not import one for amd64/v3 or arm64/v9, whatever the node can run.
func choose(index []v1.Descriptor, arch string) (chosen int) {
	chosen = -1
	for i, d := range index {
		switch p := d.Platform; {
		case p == nil || p.OS != "linux" || p.Architecture != arch:
		case slices.Contains([]string{"", "v1", "8", "v8", "v8.0"}, p.Variant):
			return i
		case chosen < 0:
			chosen = i
		}
	}
	return chosen
}
