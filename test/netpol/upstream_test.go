//go:build cluster

package netpol

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

// compileSuite uses the settings with which Kiln compiles Kubernetes, and so Go's cache of that. The programs stay in out/upstream for the next run.
func compileSuite(t *testing.T, version string) map[string]string {
	main, err := os.ReadFile("testdata/suite.go")
	harness.Must(t, err)
	r := gobuild.Kubernetes(version)
	tags := r.Programs[0].Tags
	r.Main, r.Programs = string(main), []gobuild.Program{
		{Name: "agnhost", Package: "k8s.io/kubernetes/test/images/agnhost", Tags: tags},
		{Name: "netpol.test", Package: ".", Tags: tags},
		{Name: "ginkgo", Package: "github.com/onsi/ginkgo/v2/ginkgo", Tags: tags},
	}
	job := gobuild.Job{Dir: harness.Source(t, "out", "upstream"), Count: func(meter.Count) {}}
	tool, err := gobuild.Find(t.Context(), gobuild.Host{Environ: os.Environ()})
	harness.Must(t, errors.Join(err, os.MkdirAll(job.Dir, 0o755)))
	pins, err := tool.Resolve(t.Context(), job, r, tool.Version())
	harness.Must(t, err)
	programs, err := tool.Compile(t.Context(), job, r, pins, runtime.GOARCH)
	harness.Must(t, err)
	return programs
}

// agnhostLayer has that one program. Containers have the host's kernel, so where that lacks SCTP sockets, testdata/sctp stands in for them.
func agnhostLayer(t *testing.T, agnhost string) v1.Layer {
	dir := t.TempDir()
	program := filepath.Join(dir, "agnhost")
	if socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP); err == nil {
		unix.Close(socket)
	} else {
		t.Logf("this kernel has no sockets for SCTP (%v), so pods speak it on raw ones", err)
		compile := exec.CommandContext(t.Context(), "go", "build", "-o", program, "./testdata/sctp")
		compile.Env, compile.Stderr = append(compile.Environ(), "CGO_ENABLED=0"), t.Output()
		harness.Must(t, compile.Run())
		program += ".upstream"
	}
	harness.Must(t, os.Symlink(agnhost, program))
	files, err := exec.CommandContext(t.Context(), "tar", "-chC", dir, ".").Output()
	harness.Must(t, err)
	return static.NewLayer(files, types.DockerUncompressedLayer)
}

// saveAgnhost writes its image under the names that the suite knows it by.
func saveAgnhost(t *testing.T, programs map[string]string, path string) {
	images, err := exec.CommandContext(t.Context(), programs["netpol.test"], "--list-images").Output()
	harness.Must(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}})
	harness.Must(t, err)
	image, err = mutate.AppendLayers(image, agnhostLayer(t, programs["agnhost"]))
	harness.Must(t, err)
	tagged := map[name.Tag]v1.Image{}
	for _, ref := range regexp.MustCompile(`\S+/e2e-test-images/agnhost:\S+`).FindAllString(string(images), -1) {
		tag, err := name.NewTag(ref)
		harness.Must(t, err)
		tagged[tag] = image
	}
	harness.Must(t, tarball.MultiWriteToFile(path, tagged))
}

func TestKubernetesOwnSuite(t *testing.T) {
	need.Root(t)
	const manifest = header + "roles: {control-plane: {count: 1}, worker: {count: 2}}\n"
	m, err := manifests.Parse("cluster.yaml", []byte(manifest), nil)
	harness.Must(t, err)
	programs, p := compileSuite(t, m.Image.Kubernetes), harness.New(t, manifest)
	saveAgnhost(t, programs, p.Path("agnhost.tar"))
	p.Up()
	p.Run("lab", "load", "agnhost.tar")

	args := []string{"--procs=6", "--no-color", "--silence-skips", "--fail-on-empty", "--focus=Netpol"}
	suite := exec.CommandContext(t.Context(), programs["ginkgo"], append(args, programs["netpol.test"], "--", "--kubeconfig="+p.Lab().KubeconfigPath(), "--provider=skeleton")...)
	suite.Dir, suite.Stdout, suite.Stderr = filepath.Dir(programs["ginkgo"]), t.Output(), t.Output()
	harness.Must(t, suite.Run())
}
