//go:build cluster && linux

package settings

import (
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/format/squashfs"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
)

func TestTheImageAndItsKubeadm(t *testing.T) {
	const head = "apiVersion: kiln/v1\nname: bare\n"
	p := harness.New(t, head+"image: {withoutDefaults: [modules, sysctl]}\n")
	p.Run("build")
	file, err := os.Open(p.Path("out", "bare.root.squashfs"))
	harness.Must(t, err)
	defer file.Close()
	root, err := squashfs.Open(file)
	harness.Must(t, err)
	read := func(path string) []byte {
		e, ok := root.Follow(path)
		if !ok {
			t.Fatalf("the image has no %s", path)
		}
		data, err := e.Content.ReadAll()
		harness.Must(t, err)
		return data
	}

	for _, e := range append(root.Under("/usr/lib/modules-load.d"), root.Under("/usr/lib/sysctl.d")...) {
		for _, setting := range []string{"overlay", "br_netfilter", "ip_forward", "bridge-nf-call"} {
			if strings.HasSuffix(e.Path, ".conf") && strings.Contains(string(read(e.Path)), setting) {
				t.Errorf("%s still has %s", e.Path, setting)
			}
		}
	}

	harness.Must(t, os.WriteFile(p.Path("kubeadm"), read("/usr/bin/kubeadm"), 0o700))
	image, err := osimage.ParseContents(read(osimage.ContentsPath))
	harness.Must(t, err)
	ca, err := pki.NewAuthority("site", time.Now(), time.Hour)
	harness.Must(t, err)
	// Unlike init and join, this verb refuses a field that it does not know.
	for name, text := range map[string]string{
		"defaults":   head,
		"everything": manifest(t, ca),
		"smallest":   head + "cluster: {network: {pods: 10.0.0.0/28, nodePrefix: 29, services: 10.1.0.0/28}, kubeProxy: {mode: none}}",
		"largest":    head + `cluster: {network: {pods: 10.0.0.0/12, nodePrefix: 28, services: 10.96.0.0/12, ipv6: {pods: "fd00::/48", services: "fd01::/108"}}, kubeProxy: {mode: ipvs}}`,
	} {
		m, err := manifests.Parse(name, []byte(text), nil)
		harness.Must(t, err)
		o := protocol.DesiredState{ClusterName: m.Name, Cluster: m.Cluster, Machine: m.Machines()[0]}
		o.Machine.Name, o.Machine.IP = "cp", netip.MustParseAddr("192.0.2.11")
		files, err := kubeadm.InitFiles(o, image, "abcdef.0123456789abcdef")
		harness.Must(t, err)
		harness.Must(t, os.WriteFile(p.Path("kubeadm.yaml"), files[kubeadm.ConfigPath], 0o600))
		if out, err := exec.Command(p.Path("kubeadm"), "config", "validate", "--config", p.Path("kubeadm.yaml")).CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", name, err, out)
		}
	}
}
