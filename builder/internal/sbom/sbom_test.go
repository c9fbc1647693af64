package sbom

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	cdx "github.com/CycloneDX/cyclonedx-go"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

func locked(program lock.Digest) lock.File {
	return lock.File{
		Kiln:       "v1.0.0",
		Components: map[string]lock.Component{"etcd": {Version: "3.7.4", Programs: map[string]lock.Digests{"amd64": {"etcd": program, "etcdctl": program}}}},
		Packages: map[string][]lock.Package{
			"amd64": {
				{Name: "libstdc++6", Version: "1:14.2-19+b1", Arch: "amd64", Source: "gcc-14 (1:14.2-19)", Archive: "debian-security"},
				{Name: "tzdata", Version: "2026a", Arch: "all", Archive: "debian"},
			},
			"arm64": {{Name: "arm-only"}},
		},
	}
}

func TestCycloneDX(t *testing.T) {
	self, err := os.Executable()
	fixture.Must(t, err)
	program, root := fixture.Read(t, self), tree.New()
	fixture.Must(t, root.Add(
		tree.Entry{Path: "/usr/bin/etcd", Content: tree.Bytes(program)},
		tree.Entry{Path: "/opt/unlocked", Content: tree.Bytes(append(program, 0))},
		tree.Entry{Path: "/not-go", Content: tree.Bytes(append([]byte("\x7fELF"), make([]byte, minProgram)...))},
		tree.Entry{Path: osimage.ContentsPath, Content: tree.Bytes([]byte(`{"version":1,"images":[{"ref":"example.org:5000/a/b:v1","digest":"sha256:00"}]}`))},
	))
	c, err := cache.Open(t.TempDir())
	fixture.Must(t, err)
	im := Subject{Lock: locked(tree.Bytes(program).SHA256), Arch: "amd64", Root: root, Time: fixture.Time}
	text, err := CycloneDX(t.Context(), c, im)
	fixture.Must(t, err)
	if warm, err := CycloneDX(t.Context(), c, im); err != nil || !bytes.Equal(warm, text) {
		t.Errorf("a second run differs (%v)", err)
	}

	var bom cdx.BOM
	fixture.Must(t, cdx.NewBOMDecoder(bytes.NewReader(text), cdx.BOMFileFormatJSON).Decode(&bom))
	byRef, needs := map[string]cdx.Component{imageRef: {}}, map[string][]string{}
	for _, c := range *bom.Components {
		byRef[c.BOMRef] = c
	}
	for _, d := range *bom.Dependencies {
		needs[d.Ref] = *d.Dependencies
		for _, ref := range append(needs[d.Ref], d.Ref) {
			if _, ok := byRef[ref]; !ok {
				t.Errorf("%s is referred to and not listed", ref)
			}
		}
	}
	for ref, want := range map[string][]string{
		imageRef:         {"component:etcd", "container:example.org:5000/a/b:v1", "debian", "file:/opt/unlocked"},
		"component:etcd": {"component:etcd/etcd", "component:etcd/etcdctl"},
		debianRef: {
			"pkg:deb/debian/libstdc%2B%2B6@1:14.2-19%2Bb1?arch=amd64&distro=debian-13&upstream=gcc-14%401:14.2-19",
			"pkg:deb/debian/tzdata@2026a?arch=all&distro=debian-13",
		},
	} {
		if !slices.Equal(needs[ref], want) {
			t.Errorf("%s holds %q", ref, needs[ref])
		}
	}
	if got := byRef["container:example.org:5000/a/b:v1"].PackageURL; got != "pkg:oci/b@sha256:00?repository_url=example.org:5000/a/b&tag=v1" {
		t.Error(got)
	}
	for _, ref := range []string{"component:etcd/etcdctl", "file:/opt/unlocked"} {
		if !slices.Contains(needs[ref], "pkg:golang/stdlib@v"+strings.Fields(runtime.Version())[0][2:]) {
			t.Errorf("%s holds %q", ref, needs[ref])
		}
	}
}

func TestWhatAdvisoriesCallTheKernelAndGo(t *testing.T) {
	kernel := lock.Package{Name: "linux-image-cloud-arm64", Version: "6.12.9-1", Arch: "arm64", Source: "linux-signed-arm64 (6.12.9+1)", Archive: "debian"}
	if got := packageURL(kernel); !strings.HasSuffix(got, "&upstream=linux") {
		t.Error(got)
	}
	if got := moduleComponent(module{stdlib, "v1.26.8"}).CPE; !strings.HasPrefix(got, "cpe:2.3:a:golang:go:1.26.8:") {
		t.Error(got)
	}
}

func TestModulesAreListedAsTheyWereCompiled(t *testing.T) {
	info := &debug.BuildInfo{GoVersion: "go1.26.1 X:boringcrypto", Main: debug.Module{Path: "wrapper", Version: "(devel)"}, Deps: []*debug.Module{
		{Path: "a", Version: "v1.0.0"},
		{Path: "b", Version: "v0.0.0", Replace: &debug.Module{Path: "fork", Version: "v0.37.2"}},
		{Path: "c", Version: "v2.0.0", Replace: &debug.Module{Path: "./staging/c", Version: "(devel)"}},
	}}
	if got := fmt.Sprint(listModules(info)); got != "[{stdlib v1.26.1} {a v1.0.0} {fork v0.37.2} {c v2.0.0}]" {
		t.Error(got)
	}
}

func TestProvenanceNamesOutputsAndInputsButNoLocation(t *testing.T) {
	b := Build{Lock: locked(lock.Digest{7}), Arch: "amd64", Outputs: map[string]lock.Digest{"b.raw": {1}, "a.iso": {2}}, Certificate: fixture.Signer(t).Certificate()}
	want, err := Provenance(b)
	fixture.Must(t, err)
	var s statement
	fixture.Must(t, json.Unmarshal(want, &s))
	var names []string
	for _, r := range slices.Concat(s.Subject, s.Predicate.BuildDefinition.ResolvedDependencies) {
		names = append(names, fmt.Sprintf("%s%.15s", r.Name, r.URI))
	}
	if got := strings.Join(names, " "); got != "a.iso b.raw kiln.lock layers secure-boot-certificate etcd@3.7.4/etcd etcd@3.7.4/etcdctl pkg:deb/debian/ pkg:deb/debian/" {
		t.Error(got)
	}
	const url = "https://user:secret@example.org"
	b.Image.Debian = manifests.Debian{Mirror: url, Sources: []manifests.AptSource{{URL: url}}}
	b.Image.Upstream.Files = url
	b.Image.Components = map[string]manifests.Replacement{"etcd": {Artifact: manifests.Artifact{URL: url}}}
	if got, err := Provenance(b); err != nil || !bytes.Equal(got, want) {
		t.Errorf("a location reached the provenance (%v)", err)
	}
}
