//go:build cluster && linux

package settings

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/kiln/kiln/manifests/addon"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

func output(t *testing.T, args ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	home := t.TempDir()
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0", "HELM_CACHE_HOME="+home, "HELM_CONFIG_HOME="+home), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, &stderr)
	}
	return out
}

// writeAddons copies the add-ons into the project, and serves their images on loopback.
func writeAddons(t *testing.T, p *harness.Project) *httptest.Server {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	host, dir := server.Listener.Addr().String(), t.TempDir()
	output(t, "go", "build", "-o", filepath.Join(dir, "app"), "./testdata/app")
	config := &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Entrypoint: []string{"/app"}}}
	image, err := mutate.ConfigFile(mutate.MediaType(empty.Image, types.OCIManifestSchema1), config)
	harness.Must(t, err)
	image, err = mutate.AppendLayers(image, static.NewLayer(output(t, "tar", "-cC", dir, "app"), types.OCIUncompressedLayer))
	harness.Must(t, err)
	for _, ref := range []string{"plain:latest", "shop:1", "hook:1"} {
		tag, err := name.NewTag(host + "/" + ref)
		harness.Must(t, err)
		harness.Must(t, remote.Write(tag, image))
	}
	harness.Must(t, os.CopyFS(p.Path("addons"), os.DirFS("testdata/addons")))
	for _, file := range []string{"addons/plain/app.yaml", "addons/shop/addon.yaml"} {
		replaceIn(t, p.Path(file), "REGISTRY", host)
	}
	return server
}

// Helm's own program packages, indexes and pushes the chart, and says what it should render to.
func TestCharts(t *testing.T) {
	need.Tool(t, "helm")
	p := harness.New(t, "apiVersion: kiln/v1\nname: charts\nimage: {addons: [./addons/shop]}\n")
	images := writeAddons(t, p)
	host, dir := images.Listener.Addr().String(), t.TempDir()
	archive := filepath.Join(dir, "shop-1.2.0.tgz")
	output(t, "helm", "package", "testdata/addons/shop/chart", "-d", dir)
	output(t, "helm", "repo", "index", dir)
	output(t, "helm", "push", "--plain-http", archive, "oci://"+host+"/charts")
	repository := httptest.NewServer(http.FileServer(http.Dir(dir)))
	defer repository.Close()

	spec, rendered := p.Path("addons/shop/addon.yaml"), p.Path("addons/shop/rendered.yaml")
	refused := func(want string, args ...string) {
		t.Helper()
		if r := p.Try(args...); r.Code != 2 || !strings.Contains(r.Stderr, want) {
			t.Errorf("want %q: %+v", want, r)
		}
	}
	objects := func() string {
		text, err := os.ReadFile(rendered)
		harness.Must(t, err)
		_, objects, _ := strings.Cut(string(text), "---")
		return objects
	}
	has(t, p.Run("lock"), "added image "+host+"/hook:1")
	want := objects()
	sameAsHelm(t, want, output(t, "helm", "template", "shop", archive, "-n", "shop", "--include-crds", "--skip-tests", "--set", "greeting=hello,registry="+host))

	harness.Must(t, os.RemoveAll(p.Path("addons/shop/chart")))
	last := "./chart"
	for _, chart := range []string{
		quoted(archive),
		"shop\nversion: 1.2.0\nrepository: " + repository.URL,
		"oci://" + host + "/charts/shop\nversion: 1.2.0",
	} {
		replaceIn(t, spec, last, chart)
		refused("rendered.yaml is missing, or older", "build", "--locked")
		if p.Run("lock"); objects() != want {
			t.Errorf("from %s:\n%s", chart, objects())
		}
		last = chart
	}

	p.Run("build", "--format", "raw")
	first, err := os.ReadFile(p.Path("out/SHA256SUMS"))
	harness.Must(t, err)
	images.Close()
	repository.Close()
	p.Run("build", "--format", "raw", "--locked", "--offline", "-o", "again")
	if again, err := os.ReadFile(p.Path("again/SHA256SUMS")); err != nil || string(again) != string(first) {
		t.Errorf("%v: built offline:\n%s\nand before:\n%s", err, again, first)
	}

	replaceIn(t, rendered, "hello", "edited")
	refused("is not the file that it pins", "build", "--locked", "--offline")
	if p.Run("lock", "--offline"); objects() != want {
		t.Errorf("after an edit:\n%s", objects())
	}
	replaceIn(t, spec, "greeting:", "generate: true, greeting:")
	refused("stringData.password of the Secret in shop/templates/shop.yaml is different at each rendering", "lock", "--offline")
	if objects() != want {
		t.Errorf("after a refusal:\n%s", objects())
	}
}

// sameAsHelm allows for the year, which Kiln holds still.
func sameAsHelm(t *testing.T, ours string, theirs []byte) {
	var both [2][]string
	for i, text := range []string{ours, strings.Replace(string(theirs), fmt.Sprintf(`"%d"`, time.Now().Year()), `"1970"`, 1)} {
		objects, err := addon.Parse("objects", text)
		harness.Must(t, err)
		for _, o := range objects {
			raw, err := json.Marshal(o)
			harness.Must(t, err)
			both[i] = append(both[i], string(raw))
		}
		slices.Sort(both[i])
	}
	if len(both[0]) != 6 || !slices.Equal(both[0], both[1]) {
		t.Errorf("Kiln renders\n%s\nand Helm\n%s", ours, theirs)
	}
}
