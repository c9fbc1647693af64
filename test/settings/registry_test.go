//go:build cluster && linux

package settings

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

const passwordVariable = "REGISTRY_PASSWORD"

// serveRegistries serves one store of images in four ways, and returns the address to push to.
func (s *site) serveRegistries() string {
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	loggedIn := func(r *http.Request) bool {
		user, password, _ := r.BasicAuth()
		return user == "robot" && password == os.Getenv(passwordVariable)
	}
	s.serve(tls.NewListener(s.listen(5000), s.tls("mirror.site.example")), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token" && loggedIn(r):
			fmt.Fprint(w, `{"token": "granted", "access_token": "granted"}`)
		case r.Header.Get("Authorization") == "Bearer granted":
			s.note("mirror %s", r.URL.Path)
			store.ServeHTTP(w, r)
		default:
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://mirror.site.example:5000/token",service="mirror"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	s.serve(s.listen(5001), store)

	forbidden := s.listen(5002)
	s.t.Cleanup(func() { forbidden.Close() })
	go func() {
		for conn, err := forbidden.Accept(); err == nil; conn, err = forbidden.Accept() {
			s.note("forbidden %s", conn.RemoteAddr())
			conn.Close()
		}
	}()

	far, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(s.t, err)
	s.serve(tls.NewListener(far, s.tls("far.example")), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if loggedIn(r) {
			store.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="far"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	s.serve(s.listen(3128), s.proxy(far.Addr()))

	local := httptest.NewServer(store)
	s.t.Cleanup(local.Close)
	return local.Listener.Addr().String()
}

// push stores one of the baked images with a layer that no node has.
func (c cluster) push(baked, as string) {
	c.t.Helper()
	image, _ := harness.Decode[osimage.Contents](c.t, c.Exec("cp", "cat", osimage.ContentsPath)).Image(baked)
	archive := c.Exec("cp", "ctr", "-n", "k8s.io", "images", "export", "--local", "-", image.Ref)
	base, err := tarball.Image(func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(archive)), nil }, nil)
	harness.Must(c.t, err)
	var layer v1.Layer
	layer, err = random.Layer(64, types.DockerLayer)
	harness.Must(c.t, err)
	whole, err := mutate.AppendLayers(base, layer)
	harness.Must(c.t, err)
	ref, err := name.ParseReference(c.store + "/" + as)
	harness.Must(c.t, err)
	harness.Must(c.t, remote.Write(ref, whole))
}

func (c cluster) pull(image string) error { return c.TryExec("web", "crictl", "pull", image).Err }

func checkMirror(c cluster) {
	c.ready("server")
	has(c.t, strings.Join(c.noted("mirror "), "\n"), "/v2/hub/library/app/manifests/1", "/v2/hub/library/app/blobs/", "/v2/hub/library/pause/manifests/9")
}

func checkInsecureRegistry(c cluster) {
	c.push(osimage.Pause, "plain:1")
	harness.Must(c.t, c.pull("plain.site.example:5001/plain:1"))
	has(c.t, strings.Join(c.noted("mirror "), "\n"), "/v2/empty/plain/manifests/1")
}

func checkClosedRegistries(c cluster) {
	for _, image := range []string{"blocked.site.example:5002/app:1", "origin.site.example:5002/absent:1"} {
		if c.pull(image) == nil {
			c.t.Errorf("pulled %s", image)
		}
	}
	has(c.t, strings.Join(c.noted("mirror "), "\n"), "/v2/empty/absent/manifests/1")
	if dialled := c.noted("forbidden"); len(dialled) > 0 {
		c.t.Errorf("a node dialled a registry that is closed to it: %v", dialled)
	}
}

func checkProxy(c cluster) {
	c.push(osimage.Pause, "far:1")
	harness.Must(c.t, c.pull("far.example/far:1"))
	if asked := strings.Join(c.noted("proxy "), ", "); asked != "proxy far.example:443" {
		c.t.Errorf("the proxy saw: %s", asked)
	}
	has(c.t, c.Exec("cp", "sh", "-c", "cat /proc/$(systemctl show --value -p MainPID kubelet)/environ"), "HTTPS_PROXY=", "10.41.0.0/24")
}

func has(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in\n%.3000s", part, text)
		}
	}
}
