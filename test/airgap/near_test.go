//go:build cluster && linux

package airgap

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/test/harness"
)

// upstream is the registry that the connected machine can reach, on loopback.
type upstream struct {
	*httptest.Server
	// content holds an *io.SectionReader for each digest, and for each NAME/manifests/TAG.
	content sync.Map
}

func newUpstream(t *testing.T) *upstream {
	u := &upstream{}
	u.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, key := range []string{path.Base(r.URL.Path), strings.TrimPrefix(r.URL.Path, "/v2/")} {
			if found, ok := u.content.Load(key); ok {
				content := found.(*io.SectionReader)
				http.ServeContent(w, r, "", time.Time{}, io.NewSectionReader(content, 0, content.Size()))
				return
			}
		}
		if r.URL.Path != "/v2/" {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(u.Close)
	return u
}

func (u *upstream) host() string { return u.Listener.Addr().String() }

func (u *upstream) add(t *testing.T, mediaType string, content io.ReaderAt, size int64, names ...string) v1.Descriptor {
	sum, err := digest.FromReader(io.NewSectionReader(content, 0, size))
	harness.Must(t, err)
	for _, name := range append(names, sum.String()) {
		u.content.Store(name, io.NewSectionReader(content, 0, size))
	}
	return v1.Descriptor{MediaType: mediaType, Digest: sum, Size: size}
}

func addJSON[T any](t *testing.T, u *upstream, mediaType string, v T, names ...string) v1.Descriptor {
	data, err := json.Marshal(v)
	harness.Must(t, err)
	return u.add(t, mediaType, bytes.NewReader(data), int64(len(data)), names...)
}

// publish offers NAME:1, as an index that also lists a platform whose image is not there.
func (u *upstream) publish(t *testing.T, name string, layers ...v1.Descriptor) string {
	platform, two := v1.Platform{OS: "linux", Architecture: runtime.GOARCH}, specs.Versioned{SchemaVersion: 2}
	config := v1.Image{Platform: platform, Config: v1.ImageConfig{Entrypoint: []string{"/app"}}, RootFS: v1.RootFS{Type: "layers"}}
	for _, layer := range layers {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.Digest)
	}
	image := addJSON(t, u, v1.MediaTypeImageManifest,
		v1.Manifest{Versioned: two, MediaType: v1.MediaTypeImageManifest, Config: addJSON(t, u, v1.MediaTypeImageConfig, config), Layers: layers})
	other := v1.Descriptor{MediaType: image.MediaType, Digest: digest.FromString(name), Size: 500, Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}
	image.Platform = &platform
	index := v1.Index{Versioned: two, MediaType: v1.MediaTypeImageIndex, Manifests: []v1.Descriptor{other, image}}
	addJSON(t, u, index.MediaType, index, name+"/manifests/1")
	return u.host() + "/" + name + ":1"
}

func tarOf(t *testing.T, files map[string]string) []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for name, text := range files {
		harness.Must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(text))}))
		_, err := io.WriteString(w, text)
		harness.Must(t, err)
	}
	harness.Must(t, w.Close())
	return b.Bytes()
}

func (u *upstream) layer(t *testing.T, name string, data []byte) v1.Descriptor {
	packed := tarOf(t, map[string]string{name: string(data)})
	return u.add(t, v1.MediaTypeImageLayer, bytes.NewReader(packed), int64(len(packed)))
}

// publishChart makes the server a Helm repository too.
func (u *upstream) publishChart(t *testing.T, name, template string) {
	var b bytes.Buffer
	zipped := gzip.NewWriter(&b)
	_, err := zipped.Write(tarOf(t, map[string]string{
		name + "/Chart.yaml": "apiVersion: v2\nversion: 1.0.0\nname: " + name, name + "/templates/all.yaml": template,
	}))
	harness.Must(t, errors.Join(err, zipped.Close()))
	u.add(t, "", bytes.NewReader(b.Bytes()), int64(b.Len()), "chart.tgz")
	index := "entries: {" + name + ": [{version: 1.0.0, urls: [chart.tgz]}]}"
	u.add(t, "", strings.NewReader(index), int64(len(index)), "index.yaml")
}

func compileApp(t *testing.T) []byte {
	name := filepath.Join(t.TempDir(), "app")
	cmd := exec.Command("go", "build", "-o", name, "./testdata/app")
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	program, err := os.ReadFile(name)
	harness.Must(t, err)
	return program
}

// zeros is content of any size that takes no room.
type zeros struct{}

func (zeros) ReadAt(p []byte, _ int64) (int, error) {
	clear(p)
	return len(p), nil
}
