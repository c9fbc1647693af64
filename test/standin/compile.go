// Package standin makes other people's programs and container images for a test, from Go modules and Debian's packages, since no test may pull any.
package standin

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/test/harness"
)

// Compile builds a recipe as Kiln would, and so shares Go's cache with it. It returns the programs' paths by name. They stay in out/upstream for the next run.
func Compile(t *testing.T, r gobuild.Recipe) map[string]string {
	t.Helper()
	dir := harness.Source(t, "out", "upstream", fmt.Sprintf("%s-%.6x", r.Name, r.Digest()))
	if _, err := os.Stat(dir); err != nil {
		job := gobuild.Job{Dir: dir + ".partial", Count: func(meter.Count) {}}
		tool, err := gobuild.Find(t.Context(), gobuild.Host{Environ: os.Environ(), Files: os.DirFS("/")})
		harness.Must(t, errors.Join(err, os.RemoveAll(job.Dir), os.MkdirAll(job.Dir, 0o755)))
		pins, err := tool.Resolve(t.Context(), job, r, tool.Version())
		harness.Must(t, err)
		_, err = tool.Compile(t.Context(), job, r, pins, runtime.GOARCH)
		harness.Must(t, err)
		harness.Must(t, os.Rename(job.Dir, dir))
	}
	programs := map[string]string{}
	for _, p := range r.Programs {
		programs[p.Name] = filepath.Join(dir, "bin", p.Name)
	}
	return programs
}

// Kubernetes is the recipe of further programs from that module, given as name and package. The package "." has the source main.
func Kubernetes(version, main string, packages ...[2]string) gobuild.Recipe {
	r := gobuild.Kubernetes(version)
	tags := r.Programs[0].Tags
	r.Main, r.Programs = main, nil
	for _, p := range packages {
		r.Programs = append(r.Programs, gobuild.Program{Name: p[0], Package: p[1], Tags: tags})
	}
	return r
}

// Source returns the folder of a recipe's first module, in Go's cache.
func Source(t *testing.T, r gobuild.Recipe) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", "mod", "download", "-json", r.Modules[0]+"@"+r.Version)
	cmd.Dir, cmd.Stderr = t.TempDir(), t.Output()
	out, err := cmd.Output()
	var module struct{ Dir, Error string }
	if err := errors.Join(err, json.Unmarshal(out, &module)); err != nil {
		t.Fatal(err, module.Error)
	}
	return module.Dir
}
