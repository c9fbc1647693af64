//go:build cluster

package software

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/standin"
)

func ciliumRecipe(version string) gobuild.Recipe {
	const module = "github.com/cilium/cilium"
	r := gobuild.Recipe{Name: "cilium", Modules: []string{module}, Version: "v" + version, Stamps: []string{module + "/pkg/version.ciliumVersion=" + version}}
	for _, p := range [][2]string{
		{"agent", "daemon"}, {"operator-generic", "operator"}, {"cni", "plugins/cilium-cni"}, {"dbg", "cilium-dbg"},
		{"mount", "tools/mount"}, {"sysctlfix", "tools/sysctlfix"}, {"health-responder", "cilium-health/responder"},
	} {
		r.Programs = append(r.Programs, gobuild.Program{Name: "cilium-" + p[0], Package: module + "/" + p[1], Tags: "ipam_provider_operator"})
	}
	return r
}

// saveCilium lays out what images/cilium/Dockerfile does, but for Envoy and Hubble's client. One image serves as the operator's too.
func saveCilium(t *testing.T, r gobuild.Recipe, path string) {
	source := standin.Source(t, r)
	own := []tree.Entry{standin.Link("/var/run", "/run"), standin.Link("/usr/bin/sh", "bash"), standin.Link("/usr/bin/clang", "clang-19")}
	for _, name := range strings.Fields("iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore") {
		own = append(own, standin.Link("/usr/sbin/"+name, "xtables-nft-multi"))
	}
	for name, program := range standin.Compile(t, r) {
		dir := "/usr/bin/"
		if name == "cilium-cni" {
			dir = "/opt/cni/bin/"
		}
		own = append(own, standin.Copy(t, dir+name, program))
	}
	for _, script := range []string{"images/cilium/init-container.sh", "plugins/cilium-cni/install-plugin.sh", "plugins/cilium-cni/cni-uninstall.sh"} {
		own = append(own, standin.Copy(t, "/"+filepath.Base(script), filepath.Join(source, script)))
	}
	harness.Must(t, fs.WalkDir(os.DirFS(source), "bpf", func(name string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() && !strings.HasPrefix(name, "bpf/tests/") {
			own = append(own, standin.Copy(t, "/var/lib/cilium/"+name, filepath.Join(source, name)))
		}
		return err
	}))
	debian := standin.Debian(t, "bash", "coreutils", "grep", "mount", "util-linux", "procps", "iproute2", "iptables", "ipset", "clang-19")
	// Compiling for BPF needs none of the libraries for other targets.
	needed := slices.DeleteFunc(debian.Entries(), func(e tree.Entry) bool {
		return strings.HasSuffix(e.Path, ".a") || strings.Contains(e.Path, "/libclang-19.so") || strings.HasPrefix(e.Path, "/usr/include/") || strings.HasPrefix(e.Path, "/usr/share/locale/")
	})
	image := standin.Image(t, v1.Config{Env: []string{"PATH=/usr/sbin:/usr/bin"}}, standin.Layer(t, needed...), standin.Layer(t, own...))
	standin.Images{"quay.io/cilium/cilium:" + r.Version: image, "quay.io/cilium/operator-generic:" + r.Version: image}.Save(t, path)
}
