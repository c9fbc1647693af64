package standin

import (
	"archive/tar"
	"bytes"
	"cmp"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/harness"
)

// Copy is a file of this machine at a path in an image, which anyone may read and run.
func Copy(t *testing.T, path, from string) tree.Entry {
	t.Helper()
	data, err := os.ReadFile(from)
	harness.Must(t, err)
	return tree.Entry{Path: path, Mode: 0o755, Content: tree.Bytes(data)}
}

// Extract writes an entry's file to this machine, so that the test can run it, and returns its path.
func Extract(t *testing.T, e tree.Entry) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), filepath.Base(e.Path))
	data, err := e.Content.ReadAll()
	harness.Must(t, cmp.Or(err, os.WriteFile(path, data, 0o755)))
	return path
}

// Text is a file that anyone may read and run.
func Text(path, text string) tree.Entry {
	return tree.Entry{Path: path, Mode: 0o755, Content: tree.Bytes([]byte(text))}
}

// Link is a symlink.
func Link(path, target string) tree.Entry {
	return tree.Entry{Path: path, Kind: tree.Symlink, Mode: 0o777, Target: target}
}

var tarTypes = map[tree.Kind]byte{tree.File: tar.TypeReg, tree.Hardlink: tar.TypeReg, tree.Dir: tar.TypeDir, tree.Symlink: tar.TypeSymlink}

// Layer archives entries, such as those of a tree. A hard link becomes a copy.
func Layer(t *testing.T, entries ...tree.Entry) v1.Layer {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range slices.DeleteFunc(entries, func(e tree.Entry) bool { return e.Path == "/" }) {
		h := &tar.Header{Typeflag: tarTypes[e.Kind], Name: e.Path[1:], Linkname: e.Target, Mode: int64(e.Mode), Uid: int(e.UID), Gid: int(e.GID)}
		var data []byte
		if h.Typeflag == tar.TypeReg {
			var err error
			data, err = e.Content.ReadAll()
			harness.Must(t, err)
			h.Size, h.Linkname = int64(len(data)), ""
		}
		harness.Must(t, w.WriteHeader(h))
		_, err := w.Write(data)
		harness.Must(t, err)
	}
	harness.Must(t, w.Close())
	return static.NewLayer(archive.Bytes(), types.DockerUncompressedLayer)
}

// Image is for this machine's architecture.
func Image(t *testing.T, config v1.Config, layers ...v1.Layer) v1.Image {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: config})
	harness.Must(t, err)
	image, err = mutate.AppendLayers(image, layers...)
	harness.Must(t, err)
	return image
}

// Images are keyed by their full names, with tags.
type Images map[string]v1.Image

func (images Images) tagged(t *testing.T) map[name.Tag]v1.Image {
	tagged := map[name.Tag]v1.Image{}
	for ref, image := range images {
		tag, err := name.NewTag(ref)
		harness.Must(t, err)
		tagged[tag] = image
	}
	return tagged
}

// Save writes an archive for `kiln lab load`.
func (images Images) Save(t *testing.T, path string) {
	t.Helper()
	harness.Must(t, tarball.MultiWriteToFile(path, images.tagged(t)))
}

// Serve is a mirror, over plain HTTP, of every registry that the images are named in, until the test ends.
func (images Images) Serve(t *testing.T, l net.Listener) {
	t.Helper()
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	filler := httptest.NewServer(handler)
	defer filler.Close()
	for tag, image := range images.tagged(t) {
		local, err := name.NewTag(filler.Listener.Addr().String() + "/" + tag.RepositoryStr() + ":" + tag.TagStr())
		harness.Must(t, cmp.Or(err, remote.Write(local, image, remote.WithContext(t.Context()))))
	}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { server.Close() })
}
