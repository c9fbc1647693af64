//go:build cluster

// Package conformance runs Kubernetes' own conformance tests on the default image.
package conformance

import (
	_ "embed"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
	"github.com/kiln/kiln/test/standin"
)

func TestMain(m *testing.M) { harness.Main(m) }

var focus = flag.String("focus", "", "run only the conformance tests that match this `regexp`")

const (
	upstreamRegistry = "registry.k8s.io"
	mirror           = "198.18.0.1:5000"
	// The mirror also refuses what the suite means to be missing. A pull that waited for the internet would hold up a node's other pulls.
	manifest = `apiVersion: kiln/v1
name: conformance
cluster: {registries: {"*": {mirrors: ["http://` + mirror + `"], mirrorsOnly: true}}}
roles: {control-plane: {count: 1}, worker: {count: 2}}
`
)

//go:embed testdata/suite.go
var suiteMain string

func recipe(t *testing.T) gobuild.Recipe {
	m, err := manifests.Parse("cluster.yaml", []byte(manifest), nil)
	harness.Must(t, err)
	return standin.Kubernetes(m.Image.Kubernetes, suiteMain, [][2]string{
		{"e2e.test", "."},
		{"ginkgo", "github.com/onsi/ginkgo/v2/ginkgo"},
		{"kubectl", "k8s.io/kubernetes/cmd/kubectl"},
		{"agnhost", "k8s.io/kubernetes/test/images/agnhost"},
		{"nnp", "k8s.io/kubernetes/test/images/nonewprivs"},
		{"sample-apiserver", "k8s.io/sample-apiserver"},
		{"etcd", "go.etcd.io/etcd/server/v3"},
	}...)
}

func TestConformance(t *testing.T) {
	need.Root(t)
	r := recipe(t)
	programs, source := standin.Compile(t, r), standin.Source(t, r)
	all, p := images(t, source, programs), harness.New(t, manifest)
	p.Up()
	network := p.Network()
	all.Serve(t, harness.Listen(t, network, mirror))

	// The suite runs in the lab's closed network, so it can reach nothing but the cluster.
	server := fmt.Sprintf("https://%s:6443", p.Lab().Nodes[0].Address)
	kubeconfig := regexp.MustCompile(`https://[\d.:]+`).ReplaceAllLiteralString(p.Run("kubeconfig"), server)
	harness.Must(t, os.WriteFile(p.Path("kubeconfig"), []byte(kubeconfig), 0o600))
	report := harness.Source(t, "out", "conformance.json")
	suite := exec.CommandContext(t.Context(), programs["ginkgo"], "--procs=12", "--no-color", "--silence-skips", "--fail-on-empty", "--timeout=2h",
		"--label-filter=Conformance", "--focus="+*focus, "--output-dir="+filepath.Dir(report), "--json-report="+filepath.Base(report), programs["e2e.test"],
		"--", "--provider=skeleton", "--kubeconfig="+p.Path("kubeconfig"), "--kubectl-path="+programs["kubectl"])
	suite.Dir, suite.Env, suite.Stdout, suite.Stderr = p.Dir, []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}, t.Output(), t.Output()
	harness.Must(t, harness.Inside(network, suite.Run))

	// A test that skips itself leaves the suite content.
	if got, want := passed(t, report), listed(t, source); *focus == "" && got != want {
		t.Errorf("%d tests passed, and Kubernetes lists %d; see %s", got, want, report)
	} else {
		t.Logf("%d of %d tests passed", got, want)
	}
}

func passed(t *testing.T, report string) (count int) {
	type suite struct {
		SpecReports []struct {
			LeafNodeType, State string
			LeafNodeLabels      []string
		}
	}
	for _, spec := range harness.Decode[[]suite](t, string(must.Get(os.ReadFile(report))))[0].SpecReports {
		if spec.LeafNodeType == "It" && spec.State == "passed" && slices.Contains(spec.LeafNodeLabels, "Conformance") {
			count++
		}
	}
	return count
}

func listed(t *testing.T, source string) int {
	var tests []struct{ Codename string }
	harness.Must(t, yaml.Unmarshal(must.Get(os.ReadFile(filepath.Join(source, "test/conformance/testdata/conformance.yaml"))), &tests))
	return len(tests)
}
