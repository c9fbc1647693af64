package osimage

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// NameAnnotation holds an image's Ref in the index of ImagesDir.
const NameAnnotation = "io.containerd.image.name"

type descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int64             `json:"size"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// document is an OCI index or manifest, as far as it points at blobs.
type document struct {
	SchemaVersion int          `json:"schemaVersion"`
	Manifests     []descriptor `json:"manifests,omitempty"`
	Config        descriptor   `json:"config,omitzero"`
	Layers        []descriptor `json:"layers,omitempty"`
}

// Layer is a blob of a container image that holds files.
type Layer struct {
	Digest string
	Size   int64
	// Parts are the files that make it up, in order.
	Parts []string
}

// ExportUpTo writes the given images of the layout in dir as the archive that `ctr images import` reads,
// without the layers of more than limit bytes, which it returns. A blob that several share is written once.
func ExportUpTo(w io.Writer, dir string, images []Container, limit int64) ([]Layer, error) {
	e := &exporter{dir: dir, fsys: os.DirFS(dir), tar: tar.NewWriter(w), limit: limit, seen: map[string]bool{}}
	if err := e.export(images); err != nil {
		return nil, fmt.Errorf("exporting container images from %s: %w", dir, err)
	}
	return e.left, nil
}

type exporter struct {
	dir   string
	fsys  fs.FS
	tar   *tar.Writer
	limit int64
	seen  map[string]bool
	left  []Layer
}

func (e *exporter) export(images []Container) error {
	all, err := readDocument(e.fsys, "index.json")
	if err != nil {
		return err
	}
	chosen := document{SchemaVersion: 2}
	for _, image := range images {
		i := slices.IndexFunc(all.Manifests, func(d descriptor) bool { return d.Annotations[NameAnnotation] == image.Ref })
		if i < 0 {
			return fmt.Errorf("%s is not among them", image.Ref)
		}
		if err := e.document(all.Manifests[i]); err != nil {
			return fmt.Errorf("%s: %w", image.Ref, err)
		}
		chosen.Manifests = append(chosen.Manifests, all.Manifests[i])
	}
	index, err := json.Marshal(chosen)
	if err != nil {
		return err
	}
	if err := e.file("index.json", index); err != nil {
		return err
	}
	if err := e.file("oci-layout", []byte(`{"imageLayoutVersion":"1.0.0"}`)); err != nil {
		return err
	}
	return e.tar.Close()
}

func readDocument(fsys fs.FS, name string) (doc document, err error) {
	data, err := fs.ReadFile(fsys, name)
	if err != nil {
		return doc, err
	}
	return doc, json.Unmarshal(data, &doc)
}

// document writes an index or a manifest, and all that it points at.
func (e *exporter) document(d descriptor) error {
	name, err := BlobName(d.Digest)
	if err != nil {
		return err
	}
	doc, err := readDocument(e.fsys, name)
	if err != nil {
		return err
	}
	for _, child := range doc.Manifests {
		// An index keeps its digest, so it still lists the platforms that were left out.
		name, err := BlobName(child.Digest)
		if err != nil {
			continue
		}
		if _, err := fs.Stat(e.fsys, name); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := e.document(child); err != nil {
			return err
		}
	}
	blobs := append(slices.Clone(doc.Layers), d)
	if doc.Config.Digest != "" {
		blobs = append(blobs, doc.Config)
	}
	for i, blob := range blobs {
		if err := e.blob(blob, i < len(doc.Layers) && blob.Size > e.limit); err != nil {
			return fmt.Errorf("blob %s: %w", blob.Digest, err)
		}
	}
	return nil
}

func (e *exporter) blob(d descriptor, leave bool) error {
	name, err := BlobName(d.Digest)
	if err != nil || e.seen[name] {
		return err
	}
	e.seen[name] = true
	parts, err := PartsOf(filepath.Join(e.dir, name))
	if err != nil {
		return err
	}
	if leave {
		e.left = append(e.left, Layer{d.Digest, d.Size, parts})
		return nil
	}
	if err := e.tar.WriteHeader(&tar.Header{Name: name, Mode: 0o444, Size: d.Size}); err != nil {
		return err
	}
	for _, part := range parts {
		if err := e.copy(part); err != nil {
			return err
		}
	}
	return e.tar.Flush()
}

// PartsOf returns the files that make up a blob, in order.
func PartsOf(blob string) ([]string, error) {
	if info, err := os.Stat(blob); err != nil || !info.IsDir() {
		return []string{blob}, err
	}
	entries, err := os.ReadDir(blob)
	parts := make([]string, len(entries))
	for i := range parts {
		parts[i] = filepath.Join(blob, strconv.Itoa(i))
	}
	return parts, err
}

func (e *exporter) copy(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	// Hiding the file's WriteTo makes the copy use the large buffer.
	_, err = io.CopyBuffer(e.tar, struct{ io.Reader }{f}, make([]byte, 1<<20))
	return err
}

func (e *exporter) file(name string, data []byte) error {
	if err := e.tar.WriteHeader(&tar.Header{Name: name, Mode: 0o444, Size: int64(len(data))}); err != nil {
		return err
	}
	_, err := e.tar.Write(data)
	return err
}

var sha256Digest = regexp.MustCompile(`^sha256:([0-9a-f]{64})$`)

// BlobName is the path of a blob below ImagesDir.
func BlobName(digest string) (string, error) {
	match := sha256Digest.FindStringSubmatch(digest)
	if match == nil {
		return "", fmt.Errorf("%q is not a SHA-256 digest", digest)
	}
	return "blobs/sha256/" + match[1], nil
}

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
		parts, err := PartsOf(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		layers = append(layers, Layer{d.Digest, d.Size, parts})
	}
	return layers, nil
}
