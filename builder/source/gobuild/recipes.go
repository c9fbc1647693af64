// Package gobuild compiles other projects' programs from their Go modules, to
// the same bytes on any machine.
package gobuild

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"strings"
)

// Recipe says how to compile one component.
type Recipe struct {
	Name string
	// Modules are required at Version. The first one's go.mod is followed.
	Modules []string
	// Version has its leading v.
	Version string
	// Main is the source of the program whose Package is ".".
	Main     string
	Programs []Program
	// Stamps are the linker's -X settings, each as importpath.name=value.
	Stamps []string
	// TimeStamps are the variables that get the time of the release.
	TimeStamps []string
}

// Digest changes whenever the recipe would give other programs from the same pins.
func (r Recipe) Digest() [sha256.Size]byte {
	// Raise this when a flag or a setting that all recipes share changes.
	const method = 1
	return sha256.Sum256(fmt.Appendf(nil, "%d %q", method, r))
}

// Program is one executable file.
type Program struct {
	Name string
	// Package may be several main packages, with spaces between them. The program then acts as the one that it is named after.
	Package string
	Tags    string
}

var (
	//go:embed _mains/kubernetes.go
	kubernetesMain string
	//go:embed _mains/coredns.go
	corednsMain string
	//go:embed _mains/helm.go
	helmMain string
)

// Kubernetes makes one program that acts as the command it is called by.
func Kubernetes(version string) Recipe {
	r := Recipe{
		Name: "kubernetes", Modules: []string{"k8s.io/kubernetes"}, Version: "v" + version, Main: kubernetesMain,
		Programs: []Program{{"kubernetes", ".", "selinux,notest,grpcnotrace"}},
	}
	major, rest, _ := strings.Cut(version, ".")
	minor, _, _ := strings.Cut(rest, ".")
	for _, pkg := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		// A module's archive does not tell its commit.
		r.Stamps = append(r.Stamps, pkg+".gitVersion="+r.Version, pkg+".gitMajor="+major, pkg+".gitMinor="+minor,
			pkg+".gitCommit=", pkg+".gitTreeState=archive")
		r.TimeStamps = append(r.TimeStamps, pkg+".buildDate")
	}
	return r
}

// Containerd makes containerd, its shim for runc, and ctr.
func Containerd(version string) Recipe {
	const module, tags = "github.com/containerd/containerd/v2", "no_btrfs,no_devmapper,no_zfs,urfave_cli_no_docs"
	return Recipe{
		Name: "containerd", Modules: []string{module}, Version: "v" + version,
		Programs: []Program{
			{"containerd", module + "/cmd/containerd", tags},
			{"ctr", module + "/cmd/ctr", tags},
			// One shim runs per pod, so it is kept small, as upstream's is.
			{"containerd-shim-runc-v2", module + "/cmd/containerd-shim-runc-v2", tags + ",no_grpc"},
		},
		Stamps: []string{module + "/version.Version=v" + version},
	}
}

// Etcd makes etcd, etcdctl and etcdutl, each the root of its own module.
func Etcd(version string) Recipe {
	const server, ctl, utl = "go.etcd.io/etcd/server/v3", "go.etcd.io/etcd/etcdctl/v3", "go.etcd.io/etcd/etcdutl/v3"
	return Recipe{
		Name: "etcd", Modules: []string{server, ctl, utl}, Version: "v" + version,
		Programs: []Program{{"etcd", server, ""}, {"etcdctl", ctl, ""}, {"etcdutl", utl, ""}},
		Stamps:   []string{"go.etcd.io/etcd/api/v3/version.GitSHA=v" + version},
	}
}

// CoreDNS makes coredns.
func CoreDNS(version string) Recipe {
	const module = "github.com/coredns/coredns"
	return Recipe{
		Name: "coredns", Modules: []string{module}, Version: "v" + version, Main: corednsMain,
		Programs: []Program{{"coredns", ".", "grpcnotrace"}},
		Stamps:   []string{module + "/coremain.GitCommit=v" + version},
	}
}

// Crictl makes crictl.
func Crictl(version string) Recipe {
	const module = "sigs.k8s.io/cri-tools"
	return Recipe{
		Name: "crictl", Modules: []string{module}, Version: "v" + version,
		Programs: []Program{{"crictl", module + "/cmd/crictl", ""}},
		Stamps:   []string{module + "/pkg/version.Version=v" + version},
	}
}

// CNI makes the reference plugins as one program, which is smaller than five of them apart.
func CNI(version string) Recipe {
	const module = "github.com/containernetworking/plugins"
	var packages []string
	for name := range strings.FieldsSeq(`ipam/dhcp ipam/host-local ipam/static meta/bandwidth meta/firewall meta/portmap meta/sbr meta/tuning meta/vrf
		main/bridge main/dummy main/host-device main/ipvlan main/loopback main/macvlan main/ptp main/tap main/vlan`) {
		packages = append(packages, module+"/plugins/"+name)
	}
	return Recipe{
		Name: "cni-plugins", Modules: []string{module}, Version: "v" + version,
		Programs: []Program{{"cni-plugins", strings.Join(packages, " "), ""}},
		Stamps:   []string{module + "/pkg/utils/buildversion.BuildVersion=v" + version},
	}
}

// GVisorShim makes containerd's shim for gVisor.
func GVisorShim(version string) Recipe {
	const module = "gvisor.dev/gvisor"
	return Recipe{
		Name: "gvisor-shim", Modules: []string{module}, Version: "v" + version,
		Programs: []Program{{"containerd-shim-runsc-v1", module + "/shim", ""}},
	}
}

// KilnModule is Kiln's own module.
const KilnModule = "github.com/kiln/kiln"

// Kiln makes a program of a published version of Kiln.
func Kiln(program string) func(version string) Recipe {
	return func(version string) Recipe {
		return Recipe{
			Name: program, Modules: []string{KilnModule}, Version: "v" + version,
			Programs: []Program{{program, KilnModule + "/cmd/" + program, ""}},
		}
	}
}

// Helm makes a program that renders a chart and does nothing else.
func Helm(version string) Recipe {
	const module = "helm.sh/helm/v4"
	return Recipe{
		Name: "helm", Modules: []string{module}, Version: "v" + version, Main: helmMain,
		Programs: []Program{{"helm", ".", ""}},
		Stamps:   []string{module + "/internal/version.version=v" + version},
	}
}

// MetricsServer makes metrics-server.
func MetricsServer(version string) Recipe {
	const module = "sigs.k8s.io/metrics-server"
	return Recipe{
		Name: "metrics-server", Modules: []string{module}, Version: "v" + version,
		Programs: []Program{{"metrics-server", module + "/cmd/metrics-server", ""}},
		Stamps:   []string{"k8s.io/client-go/pkg/version.gitVersion=v" + version},
	}
}

// LocalPathProvisioner makes local-path-provisioner.
func LocalPathProvisioner(version string) Recipe {
	const module = "github.com/rancher/local-path-provisioner"
	return Recipe{
		Name: "local-path-provisioner", Modules: []string{module}, Version: "v" + version,
		Programs: []Program{{"local-path-provisioner", module, ""}},
		Stamps:   []string{"main.VERSION=v" + version},
	}
}

// MetalLB makes its controller and its speaker. They cannot be one program, since they import the module's internal packages.
func MetalLB(version string) Recipe {
	const module = "go.universe.tf/metallb"
	return Recipe{
		Name: "metallb", Modules: []string{module}, Version: "v" + version,
		Programs: []Program{{"metallb-controller", module + "/controller", ""}, {"metallb-speaker", module + "/speaker", ""}},
	}
}
