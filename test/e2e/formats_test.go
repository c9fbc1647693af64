//go:build vm

package e2e

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	cdx "github.com/CycloneDX/cyclonedx-go"

	"github.com/kiln/kiln/builder/format"
	"github.com/kiln/kiln/builder/inspect"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

func TestEveryFormatOfASignedImage(t *testing.T) {
	p := built(t)
	p.Run("secureboot", "keys")
	read := func(name ...string) string { return fileText(t, p.Path(name...)) }
	build := func() (sums string) {
		harness.Must(t, os.RemoveAll(p.Path("all")))
		p.Run("build", "--locked", "-o", "all", "--secure-boot", "secureboot", "--format", strings.Join(format.Names(), ","))
		return read("all", "SHA256SUMS")
	}
	sums := build()
	t.Setenv("GOMAXPROCS", "3")
	t.Setenv("TZ", "Asia/Kathmandu")
	if again := build(); again != sums {
		t.Errorf("two builds differ:\n%s\n%s", sums, again)
	}
	provenance := read("all", "demo.provenance.json")
	for line := range strings.Lines(sums) {
		if !strings.Contains(line, "provenance") && !strings.Contains(provenance, line[:64]) {
			t.Errorf("the provenance lacks %s", line)
		}
	}

	for _, args := range [][]string{
		{"check", "demo.qcow2"}, {"check", "demo.vmdk"},
		{"compare", "demo.raw", "demo.qcow2"}, {"compare", "demo.raw", "demo.vmdk"}, {"compare", "-F", "vpc", "demo.raw", "demo.vhd"},
	} {
		cmd := exec.Command(need.Tool(t, "qemu-img"), args...)
		cmd.Dir = p.Path("all")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", cmd, err, out)
		}
	}

	unsigned := harness.Decode[inspect.Report](t, p.Run("inspect", "--json", "out/demo.raw"))
	certificate := harness.SHA256(t, p.Path("secureboot", "db.cer"))
	for _, name := range format.Names() {
		format, _ := format.Lookup(name)
		if out := p.Run("inspect", "all/demo"+format.Suffix); !strings.Contains(out, unsigned.Disk.RootHash+" (verified)") || !strings.Contains(out, certificate) {
			t.Errorf("%s:\n%s", name, out)
		}
	}

	// The SBOM is made from the lock, and the report from the image.
	var listed []string
	for _, c := range *harness.Decode[cdx.BOM](t, read("all", "demo.sbom.json")).Components {
		listed = append(listed, c.Name+" "+c.Version)
	}
	want := []string{"k8s.io/kubernetes v" + unsigned.Kubernetes, "github.com/coredns/coredns v" + unsigned.Components["coredns"], "bash " + unsigned.Packages["bash"]}
	for name, version := range unsigned.Packages {
		want = append(want, name+" "+version)
	}
	for _, image := range unsigned.Images {
		want = append(want, image.Ref+" "+image.Digest)
	}
	for _, item := range want {
		if !slices.Contains(listed, item) {
			t.Errorf("the SBOM lacks %s", item)
		}
	}
}

func TestDiffFindsOneNewFile(t *testing.T) {
	p := built(t)
	p.Run("build", "--locked", "-o", "next", "--format", "qcow2", "--set", "image.files=[{path: /etc/added, content: hello}]")
	lines := strings.Split(strings.TrimSpace(p.Run("diff", "out/demo.raw", "next/demo.qcow2")), "\n")
	if len(lines) != 2 || !strings.HasPrefix(lines[0], "~ boot  root hash") || lines[1] != "+ /etc/added" {
		t.Errorf("%q", lines)
	}
}

func TestEveryLayerHoldsNoSecret(t *testing.T) { imageHoldsNoSecret(t, manifests.OptionalLayers()) }
