//go:build cluster

package airgap

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/registry"
)

// headersOnly is an archive with the ELF header of each component's programs. Debian's
// part of the images is real; compiling Kubernetes a second time would show nothing more.
func headersOnly(t *testing.T, machine elf.Machine) []byte {
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1, Ehsize: 64}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for name := range strings.FieldsSeq(`bandwidth bridge containerd containerd-shim-runc-v2 coredns crictl ctr etcd etcdctl etcdutl host-local
		kiln-boot kube-apiserver kube-controller-manager kube-proxy kube-scheduler kubeadm kubectl kubelet loopback portmap`) {
		harness.Must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: 64}))
		harness.Must(t, binary.Write(w, binary.LittleEndian, header))
	}
	harness.Must(t, w.Close())
	return archive.Bytes()
}

func TestBothArchitecturesShareATag(t *testing.T) {
	for name, limits := range map[string]registry.Limits{"an ordinary registry": {}, "every limit": registry.Strictest} {
		t.Run(name, func(t *testing.T) { shareATag(t, limits) })
	}
}

func shareATag(t *testing.T, limits registry.Limits) {
	amd64, arm64 := headersOnly(t, elf.EM_X86_64), headersOnly(t, elf.EM_AARCH64)
	files := fmt.Sprintf(`arch: {amd64: {file: amd64.tar, sha256: "%x"}, arm64: {file: arm64.tar, sha256: "%x"}}`, sha256.Sum256(amd64), sha256.Sum256(arm64))
	manifest := "apiVersion: kiln/v1\nname: demo\nimage:\n  components:\n    kubernetes: {" + files + "}\n"
	for _, c := range [][2]string{{"containerd", "2.3.7"}, {"etcd", "3.7.4"}, {"coredns", "1.14.6"}, {"crictl", "1.37.0"}, {"cni-plugins", "1.9.1"}, {"kiln-boot", "1.0.0"}} {
		manifest += fmt.Sprintf("    %s: {version: %s, %s}\n", c[0], c[1], files)
	}
	r := registry.StartWithTokens(t)
	r.Limit(limits)
	p := client{harness.New(t, manifest), t, r}
	harness.Must(t, os.WriteFile(p.Path("amd64.tar"), amd64, 0o644))
	harness.Must(t, os.WriteFile(p.Path("arm64.tar"), arm64, 0o644))
	private, public := registry.Key(t)
	push := func(want []string, flags ...string) transferred {
		t.Helper()
		got := harness.Decode[transferred](t, p.Run(p.args("push", "kiln:v1", flags...)...))
		if !slices.Equal(got.Arches, want) {
			t.Errorf("after push %q the tag has %q", flags, got.Arches)
		}
		return got
	}
	both := []string{"amd64", "arm64"}
	push(both[:1], "--arch", "amd64")
	// A key must not come to vouch for what anyone could have put there.
	push(both[1:], "--arch", "arm64", "--key", private)
	merged := push(both, "--arch", "amd64", "--key", private)
	if together := push(both, "--key", private); together.Digest != merged.Digest {
		t.Error("one push of both differs from one push of each")
	}
	for _, arch := range both {
		c := elsewhere(t, p.Project, r)
		c.move("pull", "kiln:v1", "--arch", arch, "--key", public)
		p.Run("build", "--arch", arch)
		pushed{client: p}.wantBuilt(c, "demo.raw", "demo.sbom.json", "demo.provenance.json")
	}
	push(both[1:], "--arch", "arm64", "--key", private, "--set", "image.sysctl={vm.swappiness: 1}")
}
