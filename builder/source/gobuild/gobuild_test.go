package gobuild

import (
	"archive/zip"
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/module"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

// proxy is a folder laid out as a module proxy. Its project is shaped like
// Kubernetes: it needs a module at v0.0.0, which only a staging folder provides.
func proxy(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	publish := func(path, version string, files map[string]string) {
		var archive bytes.Buffer
		w := zip.NewWriter(&archive)
		for name, text := range files {
			f, err := w.Create(path + "@" + version + "/" + name)
			must.Do(err)
			_, err = f.Write([]byte(text))
			must.Do(err)
		}
		must.Do(w.Close())
		base := filepath.Join(dir, path, "@v", version)
		must.Do(os.MkdirAll(filepath.Dir(base), 0o755))
		must.Do(os.WriteFile(base+".zip", archive.Bytes(), 0o644))
		must.Do(os.WriteFile(base+".mod", []byte(files["go.mod"]), 0o644))
		must.Do(os.WriteFile(base+".info", []byte(`{"Version":"`+version+`","Time":"2026-03-04T05:06:07+01:00"}`), 0o644))
	}
	publish("example.test/api", "v0.5.1", map[string]string{
		"go.mod":     "module example.test/api\ngo 1.24.0\n",
		"LICENSE":    "the same terms",
		"license.go": "package api",
		"api.go":     "package api\nvar Version, Date string",
	})
	publish("example.test/project", "v1.5.1", map[string]string{
		"go.mod":           "module example.test/project\ngo 1.24.0\ngodebug default=go1.23\nrequire example.test/api v0.0.0\nreplace example.test/api => ./staging/api\n",
		"LICENSE":          "the same terms",
		"cmd/NOTICE.txt":   "a notice",
		"unused/LICENSE":   "other terms",
		"cmd/tool/main.go": "package main\nimport \"example.test/api\"\nfunc main() { println(api.Version, api.Date) }",
	})
	publish("example.test/project", "v1.6.0", map[string]string{"go.mod": "module example.test/project\ngo 1.999.0\n"})
	publish("example.test/own", "v1.0.0", own)
	publish("example.test/own", "v1.1.0", map[string]string{"go.mod": own["go.mod"] + "toolchain go1.999.0\n"})
	return dir
}

var own = map[string]string{"go.mod": "module example.test/own\ngo 1.24.0\n", "main.go": "package main\nfunc main() {}"}

var project = Recipe{
	Name: "project", Modules: []string{"example.test/project"}, Version: "v1.5.1",
	Programs:   []Program{{"tool", "example.test/project/cmd/tool", ""}},
	Stamps:     []string{"example.test/api.Version=v1.5.1"},
	TimeStamps: []string{"example.test/api.Date"},
}

// tool has an empty module cache, and no proxy but the folder.
func tool(t *testing.T, proxy string, env ...string) *Tool {
	t.Helper()
	need.Tool(t, "go")
	modules := filepath.Join(t.TempDir(), "modules")
	environ := slices.Concat(os.Environ(), []string{"GOPROXY=file://" + proxy, "GOSUMDB=off", "GONOPROXY=none", "GOMODCACHE=" + modules}, env)
	found, err := Find(t.Context(), Host{Environ: environ})
	must.Do(err)
	t.Cleanup(func() {
		clean := exec.Command(found.path, "clean", "-modcache")
		clean.Env = found.env
		must.Do(clean.Run())
	})
	return found
}

func job(t *testing.T) Job { return Job{Dir: t.TempDir(), Count: func(meter.Count) {}} }

func TestTheEnvironmentDoesNotReachTheProgram(t *testing.T) {
	served := proxy(t)
	plain := tool(t, served)
	pins, err := plain.Resolve(t.Context(), job(t), project, plain.Version())
	must.Do(err)
	if line, _ := pins.Modules[0].MarshalText(); !strings.HasPrefix(string(line), "example.test/api v0.0.0 => example.test/api v0.5.1 h1:") {
		t.Errorf("the staging module is pinned as %s", line)
	}
	if !slices.Equal(pins.Debug, []string{"default=go1.23"}) || pins.Language != "1.24.0" {
		t.Errorf("the project's own go.mod was not followed: %+v", pins)
	}

	settings := filepath.Join(t.TempDir(), "env")
	must.Do(os.WriteFile(settings, []byte("GOAMD64=v4\nGOARM64=v9.0\nGOEXPERIMENT=nogreenteagc\n"), 0o644))
	odd := tool(t, served, "GOENV="+settings, "GOFLAGS=-race -tags=odd -gcflags=-N", "CGO_ENABLED=1", "GOOS=plan9", "GOARCH=386",
		"GOWORK=/no/such/go.work", "GOFIPS140=latest", "GO111MODULE=off", "GOTOOLCHAIN=go1.21.0", "TZ=Asia/Tokyo", "GO_EXTLINK_ENABLED=1")
	var programs [][]byte
	for _, each := range []*Tool{plain, odd} {
		paths, err := each.Compile(t.Context(), job(t), project, pins, runtime.GOARCH)
		must.Do(err)
		program, err := os.ReadFile(paths["tool"])
		must.Do(err)
		programs = append(programs, program)
		if runtime.GOOS != "linux" {
			continue
		}
		if out, err := exec.Command(paths["tool"]).CombinedOutput(); string(out) != "v1.5.1 2026-03-04T04:06:07Z\n" {
			t.Errorf("the program says %q, %v", out, err)
		}
	}
	if !bytes.Equal(programs[0], programs[1]) {
		t.Error("the two programs differ")
	}
}

func TestCompileHoldsToItsPins(t *testing.T) {
	g := tool(t, proxy(t))
	pins, err := g.Resolve(t.Context(), job(t), project, g.Version())
	must.Do(err)

	altered := pins
	altered.Modules = slices.Clone(pins.Modules)
	altered.Modules[0].Sum = pins.Modules[1].Sum
	if _, err := g.Compile(t.Context(), job(t), project, altered, "amd64"); err == nil || !strings.Contains(err.Error(), "checksum mismatch") {
		t.Errorf("a wrong sum gave %v", err)
	}

	altered = pins
	altered.Toolchain = "go1.999.0"
	if _, err := g.Compile(t.Context(), job(t), project, altered, "amd64"); err == nil || !strings.Contains(err.Error(), "locked to go1.999.0") {
		t.Errorf("a toolchain that cannot be had gave %v", err)
	}
}

func TestResolveAsksForTheToolchainThatAComponentNeeds(t *testing.T) {
	g := tool(t, proxy(t))
	newer := project
	newer.Version = "v1.6.0"
	if _, err := g.Resolve(t.Context(), job(t), newer, g.Version()); err == nil || !strings.Contains(err.Error(), "go1.999.0") {
		t.Errorf("got %v", err)
	}
}

func TestAnOldGoGivesWayToKilnsOwnAndNotToAnUnpatchedOne(t *testing.T) {
	g := tool(t, proxy(t))
	pins, err := g.Resolve(t.Context(), job(t), project, "go1.21.13")
	if err != nil || pins.Toolchain != g.Version() {
		t.Errorf("pinned %q: %v", pins.Toolchain, err)
	}
}

func TestResolveIgnoresAModuleAroundTheCache(t *testing.T) {
	g, checkout := tool(t, proxy(t)), t.TempDir()
	inside := Job{Dir: filepath.Join(checkout, "cache"), Count: func(meter.Count) {}}
	must.Do(os.Mkdir(inside.Dir, 0o755))
	must.Do(os.WriteFile(filepath.Join(checkout, "go.mod"), []byte("module theirs\ngo 1.999.0\n"), 0o644))
	_, err := g.Resolve(t.Context(), inside, project, g.Version())
	must.Do(err)
}

func TestAVersionThatDoesNotExistIsWrongInput(t *testing.T) {
	g := tool(t, proxy(t))
	absent := project
	absent.Version = "v1.5.99"
	if _, err := g.Resolve(t.Context(), job(t), absent, g.Version()); !errors.Is(err, manifests.ErrInput) {
		t.Errorf("got %v", err)
	}
}

func TestFindWithoutPathOrHome(t *testing.T) {
	if _, err := Find(t.Context(), Host{Environ: []string{"PATH="}}); !errors.Is(err, ErrNoGo) {
		t.Errorf("with no go: %v", err)
	}
	root, err := exec.Command(need.Tool(t, "go"), "env", "GOROOT").Output()
	must.Do(err)
	spare := t.TempDir()
	found, err := Find(t.Context(), Host{Environ: []string{"PATH="}, Roots: []string{strings.TrimSpace(string(root))}, Spare: spare})
	must.Do(err)
	if !slices.Contains(found.env, "GOCACHE="+filepath.Join(spare, "gocache")) {
		t.Errorf("Go has no cache: %q", found.env)
	}
}

func TestModuleLines(t *testing.T) {
	for line, valid := range map[string]bool{
		"a.test/m v1.0.0 h1:x h1:y":                    true,
		"a.test/m v0.0.0 => a.test/m v0.1.0 h1:x h1:y": true,
		"a.test/m v1.0.0 h1:x":                         false,
		"a.test/m latest h1:x h1:y":                    false,
		"a.test/m v1.0.0 => ../m v1.0.0 h1:x h1:y":     false,
	} {
		var m lock.Module
		err := m.UnmarshalText([]byte(line))
		if back, _ := m.MarshalText(); (err == nil) != valid || valid && string(back) != line {
			t.Errorf("%s: read as %s, %v", line, back, err)
		}
	}
}

func TestLicencesAreThoseOfWhatIsImported(t *testing.T) {
	found := tool(t, proxy(t))
	pins, err := found.Resolve(t.Context(), job(t), project, found.Version())
	must.Do(err)
	text, err := found.Licences(t.Context(), job(t), project, pins, "arm64")
	must.Do(err)
	const want = "\n==> example.test/api:/LICENSE\n==> example.test/project:/LICENSE\n\nthe same terms\n" +
		"\n==> example.test/project:/cmd/NOTICE.txt\n\na notice\n"
	if _, got, _ := strings.Cut(string(text), "\n"); got != want {
		t.Errorf("got\n%s", text)
	}
}

func TestAReleaseCompilesAsItsCheckoutDoes(t *testing.T) {
	g := tool(t, proxy(t))
	release, program := module.Version{Path: "example.test/own", Version: "v1.0.0"}, Program{"own", ".", ""}
	fetched, err := g.CompileRelease(t.Context(), job(t), release, "", program, "amd64")
	must.Do(err)
	checkout := t.TempDir()
	for name, text := range own {
		must.Do(os.WriteFile(filepath.Join(checkout, name), []byte(text), 0o644))
	}
	local, err := g.CompileIn(t.Context(), job(t), checkout, program, "amd64")
	must.Do(err)
	if out, err := exec.Command("cmp", fetched, local).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}

	if _, err := g.CompileRelease(t.Context(), job(t), release, "h1:other", program, "amd64"); err == nil || !strings.Contains(err.Error(), "must be h1:other") {
		t.Errorf("with another sum: %v", err)
	}
	release.Version = "v1.1.0"
	if _, err := g.CompileRelease(t.Context(), job(t), release, "", program, "amd64"); !errors.Is(err, ErrToolchain) {
		t.Errorf("with a toolchain that is not served: %v", err)
	}
}

func TestTheTotalLeavesOutWhatGoHasCached(t *testing.T) {
	g := tool(t, proxy(t), "GOCACHE="+t.TempDir())
	pins, err := g.Resolve(t.Context(), job(t), project, g.Version())
	must.Do(err)
	compile := func() (counts []meter.Count) {
		_, err := g.Compile(t.Context(), Job{Dir: t.TempDir(), Count: func(c meter.Count) { counts = append(counts, c) }}, project, pins, runtime.GOARCH)
		must.Do(err)
		return counts
	}
	cold := compile()
	if total := int64(len(cold)); total < 3 || cold[0] != (meter.Count{Done: 1, Total: total, Unit: meter.Packages}) {
		t.Errorf("with an empty cache it counted %v", cold)
	}
	for _, c := range compile() {
		if c.Total > 1 {
			t.Errorf("with only the link left it counted %v", c)
		}
	}
}
