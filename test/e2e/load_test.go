//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	docker "github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

func opener(data []byte) docker.Opener {
	return func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
}

// saveApp writes app:v1 as docker save does: a node's busybox, and a file /greeting.
func saveApp(t *testing.T, p *harness.Project, greeting string) []byte {
	base, err := docker.Image(opener([]byte(p.Exec(nodes[0], "ctr", "-n", "k8s.io", "images", "export", "--local", "-", osimage.ProbeRef))), nil)
	harness.Must(t, err)
	var files, saved bytes.Buffer
	w := tar.NewWriter(&files)
	harness.Must(t, w.WriteHeader(&tar.Header{Name: "greeting", Mode: 0o644, Size: int64(len(greeting))}))
	_, err = io.WriteString(w, greeting)
	harness.Must(t, errors.Join(err, w.Close()))
	layer, err := docker.LayerFromOpener(opener(files.Bytes()))
	harness.Must(t, err)
	app, err := mutate.AppendLayers(base, layer)
	harness.Must(t, err)
	harness.Must(t, docker.Write(name.MustParseReference("app:v1"), app, &saved))
	return saved.Bytes()
}

// imageIsLoaded loads one name twice: from a compressed archive of Docker's, and then from an OCI archive.
func imageIsLoaded(t *testing.T, p *harness.Project) {
	if r := p.Try("lab", "load", "cluster.yaml"); r.Code != 2 || !strings.Contains(r.Stderr, "not an archive of container images") {
		t.Errorf("a file that is no image: %v", r.Err)
	}
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := w.Write(saveApp(t, p, "first"))
	harness.Must(t, errors.Join(err, w.Close()))
	load := p.Command("lab", "load", "-")
	load.Stdin = &zipped
	if out, err := load.CombinedOutput(); err != nil || !strings.HasSuffix(string(out), "\ndocker.io/library/app:v1\n") {
		t.Fatalf("%v\n%s", err, out)
	}
	podSays(t, p, "first", nodes[1])

	dir := t.TempDir()
	harness.Must(t, os.WriteFile(dir+"/docker.tar", saveApp(t, p, "second"), 0o644))
	if out, err := exec.Command(need.Tool(t, "skopeo"), "copy", "docker-archive:"+dir+"/docker.tar", "oci-archive:"+dir+"/oci.tar:app:v1").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if got := harness.Decode[struct{ Nodes []string }](t, p.Run("lab", "load", "--json", dir+"/oci.tar")); !slices.Equal(got.Nodes, nodes) {
		t.Errorf("it went to %q", got.Nodes)
	}
}

func loadedImageRuns(t *testing.T, p *harness.Project) {
	var all []string
	for _, node := range p.Lab().Nodes {
		all = append(all, node.Name)
	}
	podSays(t, p, "second", all...)
}

// podSays runs app:v1 on each node. The lab has no registry, so the image cannot have been pulled.
func podSays(t *testing.T, p *harness.Project, greeting string, on ...string) {
	l := p.Lab()
	kubectl := func(args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), l.KubectlPath(), append([]string{"--kubeconfig", l.KubeconfigPath()}, args...)...)
		cmd.Env = []string{"HOME=" + t.TempDir()}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	for _, node := range on {
		if out, err := kubectl("run", greeting+"-"+node, "--image", "app:v1", "--restart", "Never", "--labels", "app=loaded",
			"--overrides", `{"spec":{"nodeName":"`+node+`"}}`, "--command", "--", "cat", "/greeting"); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	for _, node := range on {
		harness.Eventually(t, 2*time.Minute, "the pod on "+node+" to print its file", func() error {
			if out, err := kubectl("logs", greeting+"-"+node); err != nil || out != greeting {
				return fmt.Errorf("%q: %w", out, err)
			}
			return nil
		})
	}
	if out, err := kubectl("delete", "pods", "--selector", "app=loaded", "--wait=false"); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	if out, err := kubectl("get", "pods", "--all-namespaces", "--selector", "kiln-load", "--output", "name"); err != nil || out != "" {
		t.Errorf("pods are left: %s, %v", out, err)
	}
}
