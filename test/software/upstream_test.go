//go:build cluster

package software

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
	"github.com/kiln/kiln/test/standin"
)

// This Kubernetes is conda-forge's. The others are the versions that Kiln asks for beside it.
const kubernetes, containerd, etcd, coreDNS, crictl, cni, pauseTag = "1.34.3", "2.3.7", "3.6.17", "1.14.6", "1.37.0", "1.9.1", "3.10.1"

// separate makes each program from the project's own main package, where Kiln would make one of all.
func separate(t *testing.T, r gobuild.Recipe, packages ...string) map[string]string {
	tags := r.Programs[0].Tags
	r.Main, r.Programs = "", nil
	for _, p := range packages {
		r.Programs = append(r.Programs, gobuild.Program{Name: path.Base(p), Package: r.Modules[0] + "/" + p, Tags: tags})
	}
	return standin.Compile(t, r)
}

// archive is a release's .tar.gz, with the programs' names after a prefix. It is stored, which saves time.
func archive(t *testing.T, prefix string, programs map[string]string) []byte {
	var b bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&b, gzip.NoCompression)
	w := tar.NewWriter(zipped)
	for _, command := range slices.Sorted(maps.Keys(programs)) {
		data, err := os.ReadFile(programs[command])
		harness.Must(t, err)
		harness.Must(t, w.WriteHeader(&tar.Header{Name: prefix + command, Mode: 0o755, Size: int64(len(data))}))
		_, err = w.Write(data)
		harness.Must(t, err)
	}
	harness.Must(t, w.Close())
	harness.Must(t, zipped.Close())
	return b.Bytes()
}

// releaseSites serves the projects' files under their own hosts' names and paths.
func releaseSites(t *testing.T, programs map[string]string) *httptest.Server {
	const arch = runtime.GOARCH
	files := http.NewServeMux()
	serve := func(path string, data []byte) {
		files.HandleFunc("/"+path, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(data) })
	}
	for _, command := range []string{"kubeadm", "kubectl", "kubelet"} {
		data, err := os.ReadFile(programs[command])
		harness.Must(t, err)
		file := "dl.k8s.io/release/v" + kubernetes + "/bin/linux/" + arch + "/" + command
		serve(file, data)
		serve(file+".sha256", fmt.Appendf(nil, "%x", sha256.Sum256(data)))
	}
	release := func(repository, version, file, sums string, data []byte) {
		dir := "github.com/" + repository + "/releases/download/v" + version + "/"
		serve(dir+file, data)
		serve(dir+strings.Replace(sums, "*", file, 1), fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(data), file))
	}
	release("containerd/containerd", containerd, "containerd-"+containerd+"-linux-"+arch+".tar.gz", "*.sha256sum", archive(t, "bin/", standin.Compile(t, gobuild.Containerd(containerd))))
	folder := "etcd-v" + etcd + "-linux-" + arch
	release("etcd-io/etcd", etcd, folder+".tar.gz", "SHA256SUMS", archive(t, folder+"/", standin.Compile(t, gobuild.Etcd(etcd))))
	release("kubernetes-sigs/cri-tools", crictl, "crictl-v"+crictl+"-linux-"+arch+".tar.gz", "*.sha256", archive(t, "", standin.Compile(t, gobuild.Crictl(crictl))))
	release("containernetworking/plugins", cni, "cni-plugins-linux-"+arch+"-v"+cni+".tgz", "*.sha256", archive(t, "./", separate(t, gobuild.CNI(cni),
		"plugins/main/bridge", "plugins/main/loopback", "plugins/ipam/host-local", "plugins/meta/bandwidth", "plugins/meta/portmap")))
	return httptest.NewServer(files)
}

// officialImages serves each as Kubernetes does: a Docker manifest list that also has another architecture, with gzip layers.
func officialImages(t *testing.T, programs map[string]string) *httptest.Server {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	push := func(repository string, config v1.Config, layers ...[]tree.Entry) {
		var zipped []v1.Layer
		for _, entries := range layers {
			layer, err := tarball.LayerFromOpener(standin.Layer(t, entries...).Uncompressed, tarball.WithCompressionLevel(gzip.NoCompression))
			harness.Must(t, err)
			zipped = append(zipped, layer)
		}
		config.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
		list := mutate.AppendManifests(mutate.IndexMediaType(empty.Index, types.DockerManifestList),
			mutate.IndexAddendum{Add: empty.Image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}},
			mutate.IndexAddendum{Add: standin.Image(t, config, zipped...), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}})
		ref, err := name.ParseReference(server.Listener.Addr().String() + "/" + repository)
		harness.Must(t, err)
		harness.Must(t, remote.Push(ref, list))
	}
	program := func(at, from string) []tree.Entry { return []tree.Entry{standin.Copy(t, at, from)} }
	distroless := []tree.Entry{standin.Text("/etc/passwd", "root:x:0:0::/root:/sbin/nologin\nnonroot:x:65532:65532::/:/sbin/nologin\n"),
		standin.Text("/etc/group", "root:x:0:\nnonroot:x:65532:\n"), {Path: "/tmp", Kind: tree.Dir, Mode: 0o1777}}
	// conda-forge's programs need the C library's loader.
	libc, tools := standin.Debian(t, "libc6").Entries(), standin.Debian(t, "nftables", "catatonit")
	for command, base := range map[string][]tree.Entry{
		"kube-apiserver": libc, "kube-controller-manager": libc, "kube-scheduler": libc, "kube-proxy": tools.Entries(),
	} {
		push(command+":v"+kubernetes, v1.Config{}, slices.Clone(base), program("/usr/local/bin/"+command, programs[command]))
	}
	push("coredns/coredns:v"+coreDNS, v1.Config{Entrypoint: []string{"/coredns"}, User: "nonroot:nonroot"},
		distroless, program("/coredns", standin.Compile(t, gobuild.CoreDNS(coreDNS))["coredns"]))
	pause, _ := tools.Follow("/usr/bin/catatonit")
	pause.Path = "/pause"
	push("pause:"+pauseTag, v1.Config{Entrypoint: []string{"/pause", "-P"}, User: "65535:65535"}, []tree.Entry{pause})
	return server
}

func TestUpstreamsPrograms(t *testing.T) {
	programs := map[string]string{}
	for command := range strings.FieldsSeq("kubeadm kubectl kubelet kube-apiserver kube-controller-manager kube-scheduler kube-proxy") {
		programs[command] = need.Tool(t, harness.Source(t, ".tools", "kubernetes-"+kubernetes, "bin", command))
	}
	sites, images := releaseSites(t, programs), officialImages(t, programs)
	n := node{harness.New(t, fmt.Sprintf(`apiVersion: kiln/v1
name: upstream
image: {kubernetes: %s, source: upstream, upstream: {files: %q, registry: %q}}
roles: {worker: {count: 1}}
`, kubernetes, sites.URL, images.Listener.Addr())), t, plane}
	n.step("build", func(n node) { n.Run("build") })
	sites.Close()
	images.Close()
	n.step("lab", func(n node) {
		n.Up()
		n.runs(kubernetes)
		n.on(worker).expect("sha256sum < /usr/bin/kubelet", harness.SHA256(n.t, programs["kubelet"])+"  -")
		n.expect("kubectl -n kube-system get pods -o 'jsonpath={..image}' | xargs -n1 | cut -d: -f1 | sort -u | grep -c ^registry.k8s.io/", "5")
	})
}
