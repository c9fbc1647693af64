package registry

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	served "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/manifests"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// image has one layer for each list of files. A file holds its layer's last name.
func image(arch string, layers ...[]string) v1.Image {
	img := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch}))
	for _, names := range layers {
		var b bytes.Buffer
		w, text := tar.NewWriter(&b), names[len(names)-1]
		for _, name := range names {
			must(0, w.WriteHeader(&tar.Header{Name: name, Size: int64(len(text))}))
			must(w.Write([]byte(text)))
		}
		must(0, w.Close())
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(b.Bytes())), nil }
		img = must(mutate.AppendLayers(img, must(tarball.LayerFromOpener(open))))
	}
	return img
}

type login struct{ password string }

func (l login) Resolve(authn.Resource) (authn.Authenticator, error) {
	return &authn.Basic{Username: "user", Password: l.password}, nil
}

// fixture is a registry on loopback that wants a login.
type fixture struct {
	host string
	// meddle, if set, may answer a request in the registry's place.
	meddle atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
	client *Client
}

func start(t *testing.T) *fixture {
	f, inner := &fixture{}, served.New(served.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		} else if meddle := f.meddle.Load(); meddle == nil || !(*meddle)(w, r) {
			inner.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	f.host = strings.TrimPrefix(server.URL, "http://")
	f.client = &Client{Download: &download.Client{Cache: must(cache.Open(t.TempDir())), Backoff: 1}, Keychain: login{"secret"}}
	return f
}

func (f *fixture) push(t *testing.T, repository string, what remote.Taggable) string {
	t.Helper()
	ref := f.host + "/" + repository
	if err := remote.Push(must(name.ParseReference(ref)), what, remote.WithAuthFromKeychain(login{"secret"})); err != nil {
		t.Fatal(err)
	}
	return ref
}

func TestAPinOutlivesItsTagAndTheRegistry(t *testing.T) {
	f := start(t)
	var both []mutate.IndexAddendum
	for _, arch := range []string{"amd64", "arm64"} {
		both = append(both, mutate.IndexAddendum{Add: image(arch, []string{arch}), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
	}
	index := mutate.AppendManifests(empty.Index, both...)
	f.push(t, "mirror/app:1", index)
	f.client.Mirrors = map[string]string{"registry.invalid": f.host + "/mirror"}
	const ref = "registry.invalid/app:1"
	digest := must(f.client.Resolve(t.Context(), ref))
	if digest.String() != must(index.Digest()).String() {
		t.Fatalf("resolved to %s", digest)
	}
	f.push(t, "mirror/app:1", image("arm64", []string{"moved"}))

	for _, f.client.Download.Offline = range []bool{false, true} {
		p := must(f.client.Pull(t.Context(), ref, digest, "arm64"))
		if p.Arch != "arm64" || len(p.Blobs) != 4 || !p.Root.MediaType.IsIndex() || p.Root.Digest.Hex != digest.Hex() {
			t.Errorf("pulled %+v", p)
		}
	}
	if _, err := f.client.Pull(t.Context(), ref, digest, "amd64"); !errors.Is(err, download.ErrOffline) {
		t.Errorf("offline, an architecture that was never pulled gave %v", err)
	}
	if _, err := f.client.Pull(t.Context(), ref, digest, "riscv64"); !errors.Is(err, manifests.ErrInput) {
		t.Errorf("an architecture that the index lacks gave %v", err)
	}
}

func TestTheBaselineVariantIsPulled(t *testing.T) {
	f := start(t)
	var index v1.ImageIndex = empty.Index
	for _, name := range []string{"amd64/v3", "arm64/v9", "amd64/", "arm64/v8"} {
		arch, variant, _ := strings.Cut(name, "/")
		platform := &v1.Platform{OS: "linux", Architecture: arch, Variant: variant}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image(arch, []string{arch + variant}), Descriptor: v1.Descriptor{Platform: platform}})
	}
	ref := f.push(t, "app:1", index)
	for arch, want := range map[string]string{"amd64": "/amd64", "arm64": "/arm64v8"} {
		if got := must(f.client.Files(t.Context(), ref, must(f.client.Resolve(t.Context(), ref)), arch))[0].Path; got != want {
			t.Errorf("for %s it pulled %s", arch, got)
		}
	}
}

func TestFilesObeyWhiteouts(t *testing.T) {
	f := start(t)
	ref := f.push(t, "layer:1", image("amd64",
		[]string{"gone/file", "emptied/old", "was-folder/file", "kept", "changed", "one"},
		[]string{".wh.gone", "emptied/new", "emptied/.wh..wh..opq", "was-folder", "changed", "two"},
	))
	var got []string
	for _, e := range must(f.client.Files(t.Context(), ref, must(f.client.Resolve(t.Context(), ref)), "amd64")) {
		got = append(got, e.Path+"="+string(must(e.Content.ReadAll())))
	}
	if want := []string{"/changed=two", "/emptied/new=two", "/kept=one", "/one=one", "/two=two", "/was-folder=two"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}

	for _, escape := range []string{"../outside", "/absolute"} {
		ref = f.push(t, "layer:2", image("amd64", []string{escape}))
		if _, err := f.client.Files(t.Context(), ref, must(f.client.Resolve(t.Context(), ref)), "amd64"); err == nil {
			t.Errorf("%s was accepted", escape)
		}
	}
}

func TestRefusals(t *testing.T) {
	f := start(t)
	ref := f.push(t, "app:1", image("amd64", []string{"file"}))
	digest := must(f.client.Resolve(t.Context(), ref))
	if _, err := f.client.Resolve(t.Context(), f.host+"/app:2"); !errors.Is(err, manifests.ErrInput) {
		t.Errorf("a wrong tag gave %v", err)
	}

	for size, problem := range map[int64]string{-1: "at most 8 GiB", 9 << 30: "at most 8 GiB", 9999: "9999"} {
		manifest := must(image("amd64", []string{"file"}).Manifest()).DeepCopy()
		manifest.Config.Size = size
		lying := must(f.client.Download.Cache.Put(bytes.NewReader(must(json.Marshal(manifest)))))
		if _, err := f.client.Pull(t.Context(), ref, lying.SHA256, "amd64"); err == nil || !strings.Contains(err.Error(), problem) {
			t.Errorf("a size of %d gave %v", size, err)
		}
	}
	f.client.Download.Cache = must(cache.Open(t.TempDir()))
	must(f.client.Resolve(t.Context(), ref))

	alter := func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, "/blobs/") && !strings.Contains(r.URL.Path, "/manifests/sha256:") {
			return false
		}
		_, _ = w.Write([]byte("{}"))
		return true
	}
	f.meddle.Store(&alter)
	if _, err := f.client.Pull(t.Context(), ref, digest, "amd64"); !errors.Is(err, download.ErrChecksum) {
		t.Errorf("an altered layer gave %v", err)
	}
	if _, err := f.client.Pull(t.Context(), ref, lock.Digest{1}, "amd64"); err == nil || !strings.Contains(err.Error(), "digest") {
		t.Errorf("an altered manifest gave %v", err)
	}

	f.client.Keychain = login{"wrong"}
	if _, err := f.client.Resolve(t.Context(), ref); err == nil || !strings.Contains(err.Error(), "docker login "+f.host) {
		t.Errorf("a wrong password gave %v", err)
	}
}

func TestNamesAreTheKubelets(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for ref, want := range map[string][]string{
		"nginx":                        {"docker.io/library/nginx:latest"},
		"docker.io/team/app:1":         {"docker.io/team/app:1"},
		"example.test:5000/app":        {"example.test:5000/app:latest"},
		"example.test/app" + digest:    {"example.test/app" + digest},
		"example.test/app:1" + digest:  {"example.test/app:1", "example.test/app" + digest},
		"example.test/App":             nil,
		"example.test/app@sha256:1234": nil,
	} {
		if got, err := Names(ref); !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%s: got %q, %v", ref, got, err)
		}
	}
}

func TestALayerResumesWhereAnEarlierRunStopped(t *testing.T) {
	f := start(t)
	img := image("amd64", []string{"file"})
	ref, layer := f.push(t, "app:1", img), must(img.Layers())[0]
	data, sum := must(io.ReadAll(must(layer.Compressed()))), must(layer.Digest())
	for left, want := range map[string]string{
		string(data[:20]): "bytes=20-;", "other bytes": "bytes=11-;;", string(data): fmt.Sprintf("bytes=%d-;;", len(data)),
	} {
		asked := make(chan string, 10)
		serve := func(w http.ResponseWriter, r *http.Request) bool {
			ours := strings.HasSuffix(r.URL.Path, sum.Hex)
			if ours {
				asked <- r.Header.Get("Range")
				http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
			}
			return ours
		}
		f.meddle.Store(&serve)
		f.client.Download.Cache = must(cache.Open(t.TempDir()))
		must(0, os.WriteFile(f.client.Download.Cache.Partial("download "+sum.Hex), []byte(left), 0o644))
		must(f.client.Pull(t.Context(), ref, must(f.client.Resolve(t.Context(), ref)), "amd64"))
		got := ""
		for len(asked) > 0 {
			got += <-asked + ";"
		}
		if got != want {
			t.Errorf("after %d bytes it asked for %q, want %q", len(left), got, want)
		}
	}
}

// kiln lock and kiln build have none of the flags that kiln push would name.
func TestARemedyNamesNoFlag(t *testing.T) {
	f := start(t)
	f.client.Keychain = nil
	if _, err := f.client.Resolve(t.Context(), f.host+"/app:1"); err == nil || strings.Contains(err.Error(), "--") || !strings.Contains(err.Error(), "docker login "+f.host) {
		t.Errorf("got %v", err)
	}
}
