package compat

import (
	"crypto/sha256"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/addon"
)

// manifest is the project's, as kiln serve reads it.
func (r release) manifest(sets ...string) manifests.Manifest {
	doc, err := manifests.OpenWithSecrets(r.path("project/cluster.yaml"), sets, func(string) string { return "" })
	r.check(err)
	m, unread, err := addon.Attach(doc.Manifest, r.path("project"))
	if err != nil || len(unread) > 0 {
		r.Fatalf("the add-ons: %v, %v", err, unread)
	}
	return m
}

func TestManifestAndAddons(t *testing.T) { eachRelease(t, checkManifest) }

func checkManifest(r release) {
	m := r.manifest()
	expect(r, "manifest.json", m.Effective())

	shop := must(addon.Open(r.path("project"), "./addons/shop"))
	_, images, err := shop.Objects(m.Image.Kubernetes)
	r.check(err)
	expect(r, "addon.json", map[string][]string{"values": shop.Values, "capabilities": shop.Capabilities, "images": images})

	keys := keysOf("", reflect.TypeFor[manifests.Manifest]())
	if r.recording {
		r.write("keys.txt", []byte(strings.Join(keys, "\n")+"\n"))
	}
	for key := range strings.FieldsSeq(string(r.read("keys.txt"))) {
		if !slices.Contains(keys, key) {
			r.Errorf("the manifest has lost the key %s", key)
		}
	}
}

func keysOf(path string, t reflect.Type) (keys []string) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return keysOf(path, t.Elem())
	case reflect.Struct:
		for _, f := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" && name != "-" {
				keys = append(append(keys, path+name), keysOf(path+name+".", f.Type)...)
			}
		}
	}
	return keys
}

// recordChart needs no Helm, since the chart's one template has no action.
func recordChart(r release) {
	m := must(manifests.Load(r.path("project/cluster.yaml"), nil))
	text, err := must(addon.Open(r.path("project"), "./addons/shop")).Render(m.Image.Kubernetes, func() (map[string]string, error) {
		return map[string]string{"shop/templates/shop.yaml": string(r.read("project/addons/shop/chart/templates/shop.yaml"))}, nil
	})
	r.check(err)
	r.write("project/addons/shop/"+addon.RenderedName, []byte(text))
}

func TestLocks(t *testing.T) {
	eachRelease(t, func(r release) {
		for _, name := range []string{"plain", "charts"} {
			f, err := lock.Read(r.path(name + ".lock"))
			r.check(err)
			Holds(r, name+".lock", r.read(name+".lock.json"), f)
		}
	})
}

func recordLocks(r release) {
	sum := func(text string) lock.Digest { return sha256.Sum256([]byte(text)) }
	f := must(lock.Read("../../builder/lock/testdata/format1.lock"))
	compiled := f.Components["cni-plugins"]
	compiled.Licences = map[string]lock.Digest{"amd64": sum("licences")}
	maps.Copy(f.Components, map[string]lock.Component{
		"cni-plugins": compiled,
		"etcd":        {Version: "3.7.4", Source: lock.SourceReplaced, Recipe: sum("url").String(), Programs: map[string]lock.Digests{"arm64": {"etcd": sum("etcd")}}},
		"kiln-boot":   {Version: "0.1.0", Source: lock.SourceKiln, Programs: map[string]lock.Digests{"amd64": {"kiln-boot": sum("boot")}}},
	})
	f.Packages["arm64"] = []lock.Package{f.Packages["amd64"][0]}
	f.Packages["arm64"][0].Arch = "all"
	r.check(f.Write(r.path("plain.lock")))
	save(r, "plain.lock.json", f)

	f.Version, f.Helm = lock.VersionWithCharts, &lock.Helm{Version: "4.0.0", Recipe: sum("helm").String(), Go: *compiled.Go}
	f.Charts = map[string]lock.Chart{
		"shop":   {Rendered: sum(string(r.read("project/addons/shop/" + addon.RenderedName)))},
		"remote": {Version: "1.10", Origin: sum("origin"), Archive: sum("archive"), Rendered: sum("rendered")},
	}
	r.check(f.Write(r.path("charts.lock")))
	save(r, "charts.lock.json", f)
}
