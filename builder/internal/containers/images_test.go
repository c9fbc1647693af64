package containers

import (
	"archive/tar"
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	ocilayout "github.com/google/go-containerregistry/pkg/v1/layout"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/must"
)

var program = tree.Bytes(bytes.Repeat([]byte("program"), 40_001))

// laid writes four images as the root would hold them, and returns the folder.
func laid(t *testing.T) (string, osimage.Contents) {
	t.Helper()
	c, err := cache.Open(t.TempDir())
	must.Do(err)
	base, err := Base(tree.Bytes([]byte("certificates")))
	must.Do(err)
	servers, dns := tree.New(), tree.New()
	must.Do(servers.Add(
		tree.Entry{Path: BinDir + "/kube-scheduler", Mode: 0o755, Content: program},
		tree.Entry{Path: BinDir + "/kube-proxy", Kind: tree.Hardlink, Target: BinDir + "/kube-scheduler"},
	))
	must.Do(dns.Add(tree.Entry{Path: BinDir + "/coredns", Mode: 0o755, Content: tree.Bytes([]byte("dns"))}))
	probe, err := Probe(tree.New())
	must.Do(err)
	var all []Image
	for _, spec := range []Spec{Server(osimage.Scheduler, "v1.2.3", base, servers), Server(osimage.Proxy, "v1.2.3", base, servers), CoreDNS("v4", base, dns), probe} {
		image, err := spec.Make(t.Context(), c, "arm64")
		must.Do(err)
		all = append(all, image)
	}
	entries, err := Lay(osimage.Contents{Version: osimage.ContentsVersion}, all)
	must.Do(err)
	root, copies := t.TempDir(), 0
	for _, e := range entries {
		data, err := e.Content.ReadAll()
		must.Do(err)
		must.Do(os.MkdirAll(filepath.Dir(root+e.Path), 0o755))
		must.Do(os.WriteFile(root+e.Path, data, 0o644))
		if e.Content.SHA256 == program.SHA256 {
			copies++
		}
	}
	if copies != 1 {
		t.Errorf("the program is a file of its own %d times", copies)
	}
	data, err := os.ReadFile(root + osimage.ContentsPath)
	must.Do(err)
	contents, err := osimage.ParseContents(data)
	must.Do(err)
	return root + osimage.ImagesDir, contents
}

// exported reads the archive back with go-containerregistry.
func exported(t *testing.T, dir string, images ...osimage.Container) v1.ImageIndex {
	t.Helper()
	var archive bytes.Buffer
	must.Get(osimage.ExportUpTo(&archive, dir, images, math.MaxInt64))
	entries, err := tree.ReadTar(&archive, "export", must.Get(cache.Open(t.TempDir())).Put)
	must.Do(err)
	out := t.TempDir()
	for _, e := range entries {
		if hex, ok := strings.CutPrefix(e.Path, "/blobs/sha256/"); ok && hex != lock.Digest(e.Content.SHA256).Hex() {
			t.Errorf("%s has another digest", e.Path)
		}
		if _, err := os.Stat(out + e.Path); err == nil {
			t.Errorf("%s is in the archive twice", e.Path)
		}
		data, _ := e.Content.ReadAll()
		must.Do(os.MkdirAll(filepath.Dir(out+e.Path), 0o755))
		must.Do(os.WriteFile(out+e.Path, data, 0o644))
	}
	index, err := ocilayout.ImageIndexFromPath(out)
	must.Do(err)
	return index
}

func lastLayer(t *testing.T, index v1.ImageIndex, digest string) (*v1.ConfigFile, map[string]*tar.Header) {
	t.Helper()
	h, err := v1.NewHash(digest)
	must.Do(err)
	image, err := index.Image(h)
	must.Do(err)
	config, err := image.ConfigFile()
	must.Do(err)
	layers, err := image.Layers()
	must.Do(err)
	r, err := layers[len(layers)-1].Uncompressed()
	must.Do(err)
	defer r.Close()
	headers := map[string]*tar.Header{}
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if err == io.EOF {
			return config, headers
		}
		must.Do(err)
		if header.Typeflag == tar.TypeLink && headers[header.Linkname] == nil {
			t.Errorf("%s comes before its file", header.Name)
		}
		headers[header.Name] = header
	}
}

func TestImagesSurviveTheRootAndTheExport(t *testing.T) {
	dir, contents := laid(t)
	scheduler, _ := contents.Image(osimage.Scheduler)
	proxy, _ := contents.Image(osimage.Proxy)
	dns, _ := contents.Image(osimage.CoreDNS)
	probe, _ := contents.Image(osimage.Probe)
	if scheduler.Role != osimage.RoleControlPlane || proxy.Role != "" || dns.Repository() != osimage.Repository || dns.Tag() != "v4" || probe.Ref != osimage.ProbeRef {
		t.Errorf("the contents are %+v", contents.Images)
	}

	index := exported(t, dir, scheduler, proxy, dns)
	if manifest, _ := index.IndexManifest(); len(manifest.Manifests) != 3 || manifest.Manifests[1].Annotations[osimage.NameAnnotation] != "kiln.invalid/kube-proxy:v1.2.3" {
		t.Errorf("the index is %+v", manifest)
	}
	config, files := lastLayer(t, index, proxy.Digest)
	if config.Architecture != "arm64" || files["usr/local/bin/kube-scheduler"].Size != program.Size || files["usr/local/bin/kube-proxy"] == nil {
		t.Errorf("kube-proxy is for %s and holds %v", config.Architecture, files)
	}
	config, files = lastLayer(t, index, dns.Digest)
	if capability := files["usr/local/bin/coredns"].PAXRecords["SCHILY.xattr.security.capability"]; config.Config.User != "65532:65532" || len(capability) != 20 {
		t.Errorf("CoreDNS runs as %q with capability %q", config.Config.User, capability)
	}

	if _, again := laid(t); !reflect.DeepEqual(contents, again) {
		t.Error("a second run made other images")
	}
}

func TestLargeLayersAreLeftOutAsTheirParts(t *testing.T) {
	dir, contents := laid(t)
	var archive bytes.Buffer
	left, err := osimage.ExportUpTo(&archive, dir, contents.Images, program.Size)
	must.Do(err)
	if len(left) == 0 {
		t.Fatal("no layer was left out")
	}
	entries, err := tree.ReadTar(&archive, "export", must.Get(cache.Open(t.TempDir())).Put)
	must.Do(err)
	seen := map[string]bool{}
	for _, e := range entries {
		if seen[lock.Digest(e.Content.SHA256).String()] = true; e.Content.Size > program.Size {
			t.Errorf("%s is in the archive", e.Path)
		}
	}
	for _, layer := range left {
		var joined []byte
		for _, part := range layer.Parts {
			data, err := os.ReadFile(part)
			must.Do(err)
			joined = append(joined, data...)
		}
		if got := tree.Bytes(joined); seen[layer.Digest] || got.Size != layer.Size || lock.Digest(got.SHA256).String() != layer.Digest {
			t.Errorf("%+v comes twice, or its parts are not the layer", layer)
		}
		seen[layer.Digest] = true
	}
}

func TestExportRefusesWhatIsMissing(t *testing.T) {
	dir, contents := laid(t)
	if _, err := osimage.ExportUpTo(io.Discard, dir, []osimage.Container{{Ref: "absent:1"}}, math.MaxInt64); err == nil {
		t.Error("an unknown image was exported")
	}
	lastParts, _ := filepath.Glob(dir + "/blobs/sha256/*/2")
	must.Do(os.Remove(lastParts[0]))
	if _, err := osimage.ExportUpTo(io.Discard, dir, contents.Images, math.MaxInt64); err == nil {
		t.Error("a layer was exported without its last part")
	}
}

func TestNewerContentsAreRefused(t *testing.T) {
	if _, err := osimage.ParseContents([]byte(`{"version":2}`)); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}
