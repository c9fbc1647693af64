//go:build cluster

package netpol

import (
	_ "embed"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
	"github.com/kiln/kiln/test/standin"
)

//go:embed testdata/suite.go
var suiteMain string

// agnhostLayer has that one program. Containers have the host's kernel, so where that lacks SCTP sockets, testdata/sctp stands in for them.
func agnhostLayer(t *testing.T, agnhost string) v1.Layer {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP)
	if err == nil {
		unix.Close(socket)
		return standin.Layer(t, standin.Copy(t, "/agnhost", agnhost))
	}
	t.Logf("this kernel has no sockets for SCTP (%v), so pods speak it on raw ones", err)
	program := filepath.Join(t.TempDir(), "agnhost")
	compile := exec.CommandContext(t.Context(), "go", "build", "-o", program, "./testdata/sctp")
	compile.Env, compile.Stderr = append(compile.Environ(), "CGO_ENABLED=0"), t.Output()
	harness.Must(t, compile.Run())
	return standin.Layer(t, standin.Copy(t, "/agnhost", program), standin.Copy(t, "/agnhost.upstream", agnhost))
}

// saveAgnhost writes its image under the names that the suite knows it by.
func saveAgnhost(t *testing.T, programs map[string]string, path string) {
	listed, err := exec.CommandContext(t.Context(), programs["netpol.test"], "--list-images").Output()
	harness.Must(t, err)
	image, images := standin.Image(t, v1.Config{}, agnhostLayer(t, programs["agnhost"])), standin.Images{}
	for _, ref := range regexp.MustCompile(`\S+/e2e-test-images/agnhost:\S+`).FindAllString(string(listed), -1) {
		images[ref] = image
	}
	images.Save(t, path)
}

func TestKubernetesOwnSuite(t *testing.T) {
	need.Root(t)
	const manifest = header + "roles: {control-plane: {count: 1}, worker: {count: 2}}\n"
	m, err := manifests.Parse("cluster.yaml", []byte(manifest), nil)
	harness.Must(t, err)
	programs := standin.Compile(t, standin.Kubernetes(m.Image.Kubernetes, suiteMain, [2]string{"netpol.test", "."},
		[2]string{"agnhost", "k8s.io/kubernetes/test/images/agnhost"}, [2]string{"ginkgo", "github.com/onsi/ginkgo/v2/ginkgo"}))
	p := harness.New(t, manifest)
	saveAgnhost(t, programs, p.Path("agnhost.tar"))
	p.Up()
	p.Run("lab", "load", "agnhost.tar")

	args := []string{"--procs=6", "--no-color", "--silence-skips", "--fail-on-empty", "--focus=Netpol"}
	suite := exec.CommandContext(t.Context(), programs["ginkgo"], append(args, programs["netpol.test"], "--", "--kubeconfig="+p.Lab().KubeconfigPath(), "--provider=skeleton")...)
	suite.Dir, suite.Stdout, suite.Stderr = filepath.Dir(programs["ginkgo"]), t.Output(), t.Output()
	harness.Must(t, suite.Run())
}
