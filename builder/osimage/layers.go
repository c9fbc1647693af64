package osimage

import (
	"os"
	"path/filepath"
	"strings"
)

const plainLayer = "application/vnd.oci.image.layer.v1.tar"

// OwnLayers returns, from the bottom up, the layers of an image in dir that Kiln made. They
// are plain tar archives that only add files. For any other image it returns none.
func OwnLayers(dir string, image Container) ([]Layer, error) {
	if image.Name == "" || !strings.HasPrefix(image.Ref, Repository+"/") {
		return nil, nil
	}
	name, err := BlobName(image.Digest)
	if err != nil {
		return nil, err
	}
	manifest, err := readDocument(os.DirFS(dir), name)
	if err != nil {
		return nil, err
	}
	var layers []Layer
	for _, d := range manifest.Layers {
		if d.MediaType != plainLayer {
			return nil, nil
		}
		if name, err = BlobName(d.Digest); err != nil {
			return nil, err
		}
		parts, err := partsOf(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		layers = append(layers, Layer{d.Digest, d.Size, parts})
	}
	return layers, nil
}
