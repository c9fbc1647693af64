//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	tarlayer "github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/kiln/kiln/builder/format/squashfs"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

func openRoot(t *testing.T, p *harness.Project) func(path string) []byte {
	t.Helper()
	f, err := os.Open(p.Path("out", "demo.root.squashfs"))
	harness.Must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	root, err := squashfs.Open(f)
	harness.Must(t, err)
	return func(path string) []byte {
		t.Helper()
		e, _ := root.Follow(path)
		data, err := e.Content.ReadAll()
		harness.Must(t, err)
		return data
	}
}

func tarball(t *testing.T, content []byte, names ...string) []byte {
	t.Helper()
	var b bytes.Buffer
	zipped := gzip.NewWriter(&b)
	w := tar.NewWriter(zipped)
	for _, name := range names {
		harness.Must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, err := w.Write(content)
		harness.Must(t, err)
	}
	harness.Must(t, w.Close())
	harness.Must(t, zipped.Close())
	return b.Bytes()
}

// privateRegistry runs on loopback, and with login in its environment kiln finds the password as it would Docker's.
// push publishes an image of one layer for both architectures.
func privateRegistry(t *testing.T) (server *httptest.Server, login string, push func(repository string, layer []byte) string) {
	t.Helper()
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		inner.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	host, settings := server.Listener.Addr().String(), t.TempDir()
	config := fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte("user:secret")))
	harness.Must(t, os.WriteFile(settings+"/config.json", config, 0o600))
	return server, "DOCKER_CONFIG=" + settings, func(repository string, layer []byte) string {
		t.Helper()
		var index v1.ImageIndex = empty.Index
		for _, arch := range []string{"amd64", "arm64"} {
			image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}})
			harness.Must(t, err)
			packed, err := tarlayer.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(layer)), nil })
			harness.Must(t, err)
			image, err = mutate.AppendLayers(image, packed)
			harness.Must(t, err)
			index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
		}
		ref, err := name.ParseReference(host + "/" + repository)
		harness.Must(t, err)
		harness.Must(t, remote.Push(ref, index, remote.WithAuth(&authn.Basic{Username: "user", Password: "secret"})))
		return ref.String()
	}
}

// releaseSites serves the projects' paths on loopback, with one program standing in for all.
func releaseSites(t *testing.T, program []byte) *httptest.Server {
	t.Helper()
	files := map[string][]byte{}
	put := func(file, sums string, data []byte) {
		files["/"+file], files["/"+sums] = data, fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(data), path.Base(file))
	}
	for _, command := range []string{"kubeadm", "kubectl", "kubelet"} {
		file := "dl.k8s.io/release/v1.36.3/bin/linux/amd64/" + command
		put(file, file+".sha256", program)
	}
	file := "github.com/containerd/containerd/releases/download/v2.3.7/containerd-2.3.7-linux-amd64.tar.gz"
	put(file, file+".sha256sum", tarball(t, program, "bin/containerd", "bin/containerd-shim-runc-v2", "bin/ctr"))
	const etcd = "github.com/etcd-io/etcd/releases/download/v3.6.17/"
	put(etcd+"etcd-v3.6.17-linux-amd64.tar.gz", etcd+"SHA256SUMS", tarball(t, program, "etcd/etcd", "etcd/etcdctl", "etcd/etcdutl"))
	file = "github.com/containernetworking/plugins/releases/download/v1.9.1/cni-plugins-linux-amd64-v1.9.1.tgz"
	put(file, file+".sha256", tarball(t, program, "./bandwidth", "./bridge", "./host-local", "./loopback", "./portmap"))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if data, ok := files[r.URL.Path]; ok {
			_, _ = w.Write(data)
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server
}

func TestBuildFromUpstreamAndReplacements(t *testing.T) {
	builds.Enter(t)
	program := openRoot(t, built(t))("/usr/lib/cni/host-local")
	sites := releaseSites(t, program)
	images, login, push := privateRegistry(t)
	official := []string{"kube-apiserver:v1.36.3", "kube-controller-manager:v1.36.3", "kube-scheduler:v1.36.3", "kube-proxy:v1.36.3", "coredns/coredns:v1.14.6", "pause:3.10.2"}
	for _, repository := range official {
		push("k8s/"+repository, tarball(t, []byte(repository), "file"))
	}
	app := push("app:1", tarball(t, []byte("first"), "file"))
	p := harness.New(t, plainManifest+fmt.Sprintf(`image:
  kubernetes: 1.36.3
  source: upstream
  upstream: {files: %q, registry: %q}
  preload: [%q]
  components:
    crictl: {version: 1.36.0, oci: %q}
    runc: {version: 1.4.0, file: runc, sha256: "%x"}
`, sites.URL, images.Listener.Addr().String()+"/k8s", app, push("crictl:1", tarball(t, program, "usr/bin/crictl")), sha256.Sum256(program)))
	p.Env = []string{login}
	harness.Must(t, os.WriteFile(p.Path("runc"), program, 0o644))
	p.Run("build")

	read := openRoot(t, p)
	for _, path := range []string{"/usr/bin/kubelet", "/usr/bin/ctr", "/usr/bin/etcdctl", "/usr/bin/crictl", "/usr/sbin/runc", "/usr/lib/cni/bridge"} {
		if !bytes.Equal(read(path), program) {
			t.Errorf("%s is not the one that was served", path)
		}
	}
	contents, err := osimage.ParseContents(read(osimage.ContentsPath))
	harness.Must(t, err)
	for _, repository := range official {
		if !strings.Contains(fmt.Sprint(contents.Images), " registry.k8s.io/"+repository+" ") {
			t.Errorf("%s is not among %v", repository, contents.Images)
		}
	}
	if preloaded, _ := contents.Image(""); preloaded.Ref != app {
		t.Errorf("the preloaded image is %v", preloaded)
	}
	if text := fileText(t, p.Path(lock.Name)); strings.Contains(text, sites.Listener.Addr().String()) || strings.Contains(text, "/k8s/") {
		t.Error("the lock names a mirror")
	}

	push("app:1", tarball(t, []byte("second"), "file"))
	if changes := p.Run("lock"); changes != "" {
		t.Errorf("a tag that moved changed the lock:\n%s", changes)
	}
	if changes := p.Run("lock", "--update"); !strings.Contains(changes, "moved image "+app) {
		t.Errorf("--update says:\n%s", changes)
	}
	p.Run("build", "--locked")
	want := harness.SHA256(t, p.Path("out", "demo.raw"))
	sites.Close()
	images.Close()
	harness.Must(t, os.Remove(p.Path("out", "demo.raw")))
	if p.Run("build", "--locked", "--offline"); harness.SHA256(t, p.Path("out", "demo.raw")) != want {
		t.Error("offline, the image is another")
	}
}
