package containers

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

// Spec describes an image to make.
type Spec struct {
	name    string
	version string
	layers  []*tree.Tree
	// capabilities holds files' security.capability values, by path.
	capabilities map[string]string
	config       v1.Config
}

var notInTag = regexp.MustCompile(`[^\w.-]`)

// Make gives the same image for the same files, at any time.
func (s Spec) Make(ctx context.Context, c *cache.Cache, arch string) (Image, error) {
	image := Image{
		Name: s.name, Ref: osimage.Repository + "/" + s.name + ":" + notInTag.ReplaceAllString(s.version, "_"),
		Blobs: map[lock.Digest][]tree.Content{},
	}
	config := v1.ConfigFile{
		Architecture: arch, OS: "linux", Created: v1.Time{Time: time.Unix(0, 0).UTC()},
		RootFS: v1.RootFS{Type: "layers"}, Config: s.config,
	}
	config.Config.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1}
	for _, t := range s.layers {
		l, err := newLayer(ctx, c, t, s.capabilities)
		if err != nil {
			return Image{}, fmt.Errorf("making the %s image: %w", s.name, err)
		}
		image.Blobs[l.digest] = l.parts
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, hash(l.digest))
		manifest.Layers = append(manifest.Layers, v1.Descriptor{MediaType: types.OCIUncompressedLayer, Size: l.size, Digest: hash(l.digest)})
	}
	var err error
	if manifest.Config, err = addJSON(image, types.OCIConfigJSON, config); err != nil {
		return Image{}, err
	}
	image.Root, err = addJSON(image, types.OCIManifestSchema1, manifest)
	return image, err
}

func addJSON[T v1.ConfigFile | v1.Manifest](image Image, mediaType types.MediaType, document T) (v1.Descriptor, error) {
	data, err := json.Marshal(document)
	if err != nil {
		return v1.Descriptor{}, err
	}
	blob := tree.Bytes(data)
	image.Blobs[blob.SHA256] = []tree.Content{blob}
	return v1.Descriptor{MediaType: mediaType, Size: blob.Size, Digest: hash(blob.SHA256)}, nil
}
