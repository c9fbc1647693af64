//go:build cluster && linux

package airgap

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/registry"
)

const (
	siteRegistry = siteAddress + ":5000"
	prefix       = siteRegistry + "/site/prod"
	servedAt     = siteAddress + ":5001"
)

const manifest = `apiVersion: kiln/v1
name: demo
image:
  layers: [./motd]
  addons: [./notes]
roles:
  control-plane: {count: 1}
  worker: {count: 1}
`

const notesPod = `apiVersion: v1
kind: Pod
metadata: {name: "{{ .Values.name }}"}
spec: {containers: [{name: notes, image: %q}]}
`

// gap is what the subtests share.
type gap struct {
	near     *harness.Project
	upstream *upstream
	far      far
	site     *registry.Registry
	// disk is the folder that crosses.
	disk, private, public, app string
	// raw is the digest of the disk image that the near side built.
	raw string
}

func (g gap) file(name string) string { return filepath.Join(g.disk, name) }

func (g gap) create(t *testing.T, name string, flags ...string) {
	measured(t, g.near, append([]string{"bundle", "create", "-o", g.file(name), "--key", g.private, "--image", g.app}, flags...)...)
	t.Logf("%s has %d MiB", name, sizeOf(t, g.file(name))>>20)
}

func (g gap) push(name, to string) []string {
	return append([]string{"bundle", "push", g.file(name), to, "--key", g.public}, g.site.Flags()...)
}

func (g gap) pull(dir string) []string {
	return append([]string{"pull", prefix + "/kiln/demo", "-o", dir, "--key", g.public}, g.site.Flags()...)
}

func newGap(t *testing.T) gap {
	g := gap{upstream: newUpstream(t), disk: t.TempDir(), far: newFar(t), site: registry.Start(t, net.ParseIP(siteAddress))}
	g.site.Serve(harness.Listen(t, g.far.net, siteRegistry))
	g.private, g.public = registry.Key(t)
	g.app = g.upstream.publish(t, "airgap/app", g.upstream.layer(t, "app", compileApp(t)))
	baked := g.upstream.publish(t, "airgap/baked", g.upstream.layer(t, "note", []byte("baked")))
	g.upstream.publishChart(t, "notes", fmt.Sprintf(notesPod, baked))
	g.near = harness.New(t, manifest)
	for name, text := range map[string]string{
		"motd/layer.yaml":     "apiVersion: kiln/v1\n",
		"motd/files/etc/site": "first\n",
		"notes/addon.yaml":    fmt.Sprintf("apiVersion: kiln/v1\nchart: notes\nversion: 1.0.0\nrepository: %s\nvaluesFiles: [../values.yaml]\n", g.upstream.URL),
		"values.yaml":         "name: notes\n",
	} {
		harness.Must(t, errors.Join(os.MkdirAll(filepath.Dir(g.near.Path(name)), 0o755), os.WriteFile(g.near.Path(name), []byte(text), 0o644)))
	}
	g.near.Run("build", "--arch", runtime.GOARCH)
	g.raw = harness.SHA256(t, g.near.Path("out/demo.raw"))
	g.create(t, "site.kiln", "--locked")
	return g
}

// Only bundles and a public key cross the gap.
func TestBothSides(t *testing.T) {
	g := newGap(t)
	g.far.program(t, "tar", "-xf", g.file("site.kiln"), "bin", "project.tar")
	g.far.program(t, "tar", "-xf", "project.tar")
	sizeOf(t, g.far.Path("bundled-charts/notes.tgz"))
	measured(t, g.far.Project, "bundle", "verify", g.file("site.kiln"), "--key", g.public)
	lines := measured(t, g.far.Project, g.push("site.kiln", prefix)...)
	g.far.Run(g.pull("pulled")...)
	g.same(t, "pulled")

	t.Run("a second bundle has the same bytes", func(t *testing.T) {
		g.create(t, "again.kiln")
		if harness.SHA256(t, g.file("again.kiln")) != harness.SHA256(t, g.file("site.kiln")) {
			t.Error("it has not")
		}
		harness.Must(t, os.Remove(g.file("again.kiln")))
	})
	t.Run("rebuild from the bundle", func(t *testing.T) {
		f := g.far.withEmptyCache(t)
		if r := f.Try("build", "--locked", "--offline", "--arch", runtime.GOARCH); r.Err == nil || !strings.Contains(r.Stderr, "needs Go") {
			t.Fatalf("without the bundle: %v", r.Err)
		}
		f.Run("build", "--locked", "--arch", runtime.GOARCH, "--from", g.file("site.kiln"), "-o", "rebuilt")
		g.same(t, "rebuilt")
		if r := f.Try("build", "--from", g.file("site.kiln"), "--set", "image.packages=[tcpdump]"); r.Code != 2 || !strings.Contains(r.Stderr, "connected machine") {
			t.Errorf("with a package that is not pinned: %v", r.Err)
		}
	})
	t.Run("rebuild from the registry", func(t *testing.T) {
		// So far this cache holds only what pull left.
		g.far.For(t).Run(append([]string{"build", "--locked", "--arch", runtime.GOARCH, "--from", prefix}, g.site.Flags()...)...)
		g.same(t, "out")
	})
	t.Run("the registry dies midway", g.registryDies)
	t.Run("an update is small", g.update)
	t.Run("a large bundle takes no more memory", g.large)

	t.Run("cluster from the registry", func(t *testing.T) {
		g.cluster(t, lines, siteRegistry, "--image", "pulled")
	})
	t.Run("cluster from bundle serve", func(t *testing.T) {
		g.site.Kill()
		lines, flags := g.serve(t, "site.kiln")
		g.cluster(t, lines, servedAt, append(flags, "--from", servedAt)...)
	})
}

func (g gap) same(t *testing.T, dir string) {
	t.Helper()
	if got := harness.SHA256(t, g.far.Path(dir, "demo.raw")); got != g.raw {
		t.Fatalf("%s/demo.raw is %s, and the near side built %s", dir, got, g.raw)
	}
	t.Logf("%s/demo.raw is %s, as on the near side", dir, g.raw)
}

func (g gap) registryDies(t *testing.T) {
	f, to := g.far.For(t), siteRegistry+"/second"
	g.site.KillAfter(sizeOf(t, g.file("site.kiln")) / 2)
	r := f.Try(g.push("site.kiln", to)...)
	g.site.Restart()
	if r.Code != 1 || r.Stdout != "" || !strings.Contains(r.Stderr, "run this again") {
		t.Fatalf("the first run: %v", r.Err)
	}
	if r := f.Try(append([]string{"pull", to + "/kiln/demo", "-o", "half"}, g.site.Flags()...)...); !strings.Contains(r.Stderr, "not found") {
		t.Errorf("the image of half a push: %v", r.Err)
	}
	second := harness.Decode[struct {
		Bytes struct{ Moved, Skipped int64 }
	}](t, f.Run(append(g.push("site.kiln", to), "--json")...)).Bytes
	if t.Logf("the second run: %+v", second); second.Moved == 0 || second.Skipped == 0 {
		t.Error("it did not go on where the first stopped")
	}
}

func (g gap) update(t *testing.T) {
	harness.Must(t, os.WriteFile(g.near.Path("motd/files/etc/site"), []byte("second\n"), 0o644))
	g.near.For(t).Run("build", "--arch", runtime.GOARCH)
	g.raw = harness.SHA256(t, g.near.Path("out/demo.raw"))
	g.create(t, "update.kiln", "--since", g.file("site.kiln"))
	if sizeOf(t, g.file("update.kiln")) > sizeOf(t, g.file("site.kiln"))/20 {
		t.Error("that is over 5 % of the whole")
	}
	f := g.far.For(t)
	f.Run(g.push("update.kiln", prefix)...)
	f.Run(g.pull("updated")...)
	g.same(t, "updated")
}

func sizeOf(t *testing.T, path string) int64 {
	info, err := os.Stat(path)
	harness.Must(t, err)
	return info.Size()
}
