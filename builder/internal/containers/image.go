// Package containers makes the container images that an OS image carries, and lays
// them out as files of its root.
package containers

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"strconv"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/layers/tree"
)

// Image is a container image, for one architecture.
type Image struct {
	// Name is one of osimage's, or empty for an image that the user preloads.
	Name string
	// Ref is the full name that containerd will know it by.
	Ref string
	// Root points at the image's manifest, or at an index that lists it.
	Root v1.Descriptor
	// Blobs holds the parts of each blob, in order.
	Blobs map[lock.Digest][]tree.Content
}

func hash(d lock.Digest) v1.Hash { return v1.Hash{Algorithm: "sha256", Hex: d.Hex()} }

// Lay returns the files below /usr/share/kiln that hold the images, and the
// contents with the images added.
func Lay(contents osimage.Contents, images []Image) ([]tree.Entry, error) {
	index := v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex}
	files := map[string]tree.Content{}
	blobs := map[lock.Digest][]tree.Content{}
	named := map[string]v1.Hash{}
	for _, image := range images {
		if digest, ok := named[image.Ref]; ok {
			if digest != image.Root.Digest {
				return nil, fmt.Errorf("two different container images are named %s", image.Ref)
			}
			continue
		}
		named[image.Ref] = image.Root.Digest
		root := image.Root
		root.Annotations = map[string]string{osimage.NameAnnotation: image.Ref}
		index.Manifests = append(index.Manifests, root)
		contents.Images = append(contents.Images, osimage.Container{Name: image.Name, Ref: image.Ref, Digest: root.Digest.String(), Role: role(image.Name)})
		maps.Copy(blobs, image.Blobs)
	}
	for digest, parts := range blobs {
		name := path.Join(osimage.ImagesDir, "blobs/sha256", digest.Hex())
		if len(parts) == 1 {
			files[name] = parts[0]
			continue
		}
		for i, part := range parts {
			files[path.Join(name, strconv.Itoa(i))] = part
		}
	}
	indexJSON, err := json.MarshalIndent(index, "", "  ")
	if err != nil {
		return nil, err
	}
	contentsJSON, err := json.MarshalIndent(contents, "", "  ")
	if err != nil {
		return nil, err
	}
	files[osimage.ImagesDir+"/index.json"] = tree.Bytes(append(indexJSON, '\n'))
	files[osimage.ImagesDir+"/oci-layout"] = tree.Bytes([]byte(`{"imageLayoutVersion":"1.0.0"}`))
	files[osimage.ContentsPath] = tree.Bytes(append(contentsJSON, '\n'))

	var entries []tree.Entry
	for name, content := range files {
		entries = append(entries, tree.Entry{Path: name, Mode: 0o644, Content: content, Origin: "container images"})
	}
	return entries, nil
}

func role(name string) string {
	switch name {
	case osimage.APIServer, osimage.ControllerManager, osimage.Scheduler, osimage.Etcd:
		return osimage.RoleControlPlane
	}
	return ""
}

// Share turns those of Lay's entries that are programs of the host into hard links.
// The root stores equal files once anyway, but the kernel decompresses and caches each
// by itself: as a link, what the import has read is in memory when kubeadm starts.
func Share(entries []tree.Entry, root *tree.Tree) {
	programs := map[[sha256.Size]byte]string{}
	for _, e := range root.Under("/usr/bin") {
		if e.Kind == tree.File && e.Mode == 0o755 && e.Content.Size >= ownPart {
			programs[e.Content.SHA256] = e.Path
		}
	}
	for i, e := range entries {
		if program, ok := programs[e.Content.SHA256]; ok {
			entries[i].Kind, entries[i].Target = tree.Hardlink, program
		}
	}
}
