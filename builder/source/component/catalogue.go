// Package component obtains Kubernetes and its companions, from whichever
// source the manifest chooses, and pins them.
package component

import (
	"maps"
	"path"
	"slices"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/layers/tree"
)

// The components' names.
const (
	Kubernetes = "kubernetes"
	Containerd = "containerd"
	Etcd       = "etcd"
	CoreDNS    = "coredns"
	Crictl     = "crictl"
	CNI        = "cni-plugins"
	// Runc is a component only when the manifest replaces Debian's.
	Runc = "runc"
	Boot = "kiln-boot"
	// Rendezvous is a component only with the layer of that name. Like Boot, it comes with Kiln.
	Rendezvous = "kiln-rendezvous"
	// MetalLB is a component only with the add-on load-balancer.
	MetalLB = "metallb"
	// gvisorShim is a component only with the layer gvisor.
	gvisorShim = "gvisor-shim"
	// helm is in no image: it renders charts where the lock is made.
	helm = "helm"
)

// kind is what a component is, whatever its source.
type kind struct {
	// dir is where the host's commands go.
	dir  string
	host []string
	// optional go beside those if the source has them, and no layer has its own.
	optional []string
	// contained are commands that run only in containers.
	contained []string
	recipe    func(version string) gobuild.Recipe
	releases  func(version, arch string) []release
}

var catalogue = map[string]kind{
	Kubernetes: {
		dir: "/usr/bin", host: []string{"kubeadm", "kubectl", "kubelet"},
		contained: []string{osimage.APIServer, osimage.ControllerManager, osimage.Scheduler, osimage.Proxy},
		recipe:    gobuild.Kubernetes, releases: kubernetesReleases,
	},
	Containerd: {
		dir: "/usr/bin", host: []string{"containerd", "containerd-shim-runc-v2", "ctr"},
		recipe: gobuild.Containerd, releases: containerdReleases,
	},
	Etcd:    {dir: "/usr/bin", host: []string{"etcd", "etcdctl", "etcdutl"}, recipe: gobuild.Etcd, releases: etcdReleases},
	CoreDNS: {contained: []string{"coredns"}, recipe: gobuild.CoreDNS},
	Crictl:  {dir: "/usr/bin", host: []string{"crictl"}, recipe: gobuild.Crictl, releases: crictlReleases},
	CNI: {
		dir: "/usr/lib/cni", host: []string{"bandwidth", "bridge", "host-local", "loopback", "portmap"},
		optional: []string{"dhcp", "dummy", "firewall", "host-device", "ipvlan", "macvlan", "ptp", "sbr", "static", "tap", "tuning", "vlan", "vrf"},
		recipe:   gobuild.CNI, releases: cniReleases,
	},
	Runc:       {dir: "/usr/sbin", host: []string{"runc"}},
	Boot:       {dir: "/usr/bin", host: []string{"kiln-boot"}, recipe: gobuild.Kiln(Boot)},
	Rendezvous: {dir: "/usr/bin", host: []string{Rendezvous}, recipe: gobuild.Kiln(Rendezvous)},

	helm:                  {recipe: gobuild.Helm},
	osimage.MetricsServer: {contained: []string{osimage.MetricsServer}, recipe: gobuild.MetricsServer},
	osimage.LocalPath:     {contained: []string{osimage.LocalPath}, recipe: gobuild.LocalPathProvisioner},
	MetalLB:               {contained: []string{osimage.MetalLBController, osimage.MetalLBSpeaker}, recipe: gobuild.MetalLB},

	gvisorShim: {dir: "/usr/bin", host: []string{"containerd-shim-runsc-v1"}, recipe: gobuild.GVisorShim},
}

// Obtained is a component, for one architecture.
type Obtained struct {
	Name, Version string
	// Programs are by command. Several commands may be one program.
	Programs map[string]tree.Content
	licence  tree.Content
}

// Inputs are the files that make the component again without its source.
func (o Obtained) Inputs() []tree.Content {
	return append(slices.Collect(maps.Values(o.Programs)), o.licence)
}

// HostEntries places the commands that run on the node itself, and then the licence.
func (o Obtained) HostEntries() []tree.Entry {
	k := catalogue[o.Name]
	entries := o.Entries(k.dir, k.host...)
	if o.licence.Size > 0 {
		entries = append(entries, tree.Entry{Path: "/usr/share/doc/" + o.Name + "/copyright", Mode: 0o644, Content: o.licence, Origin: "component " + o.Name})
	}
	return entries
}

// Spares are for the paths that nothing else has taken: the optional commands, and each CNI plugin in /opt/cni/bin, where Multus looks.
// That is a script, since a node copies /opt as it boots, and an installer could not write over a link into the root.
func (o Obtained) Spares() (entries []tree.Entry) {
	k := catalogue[o.Name]
	for _, command := range slices.Concat(k.host, k.optional) {
		if _, ok := o.Programs[command]; ok && o.Name == CNI {
			e := o.Entries(k.dir, command)[0]
			script := tree.Bytes([]byte("#!/bin/sh\nexec " + e.Path + " \"$@\"\n"))
			entries = append(entries, e, tree.Entry{Path: "/opt/cni/bin/" + command, Mode: 0o755, Content: script, Origin: e.Origin})
		}
	}
	return entries
}

// Entries places commands in dir. Those that are one program are hard links.
func (o Obtained) Entries(dir string, commands ...string) []tree.Entry {
	var entries []tree.Entry
	first := map[[32]byte]string{}
	for _, command := range commands {
		e := tree.Entry{Path: path.Join(dir, command), Mode: 0o755, Content: o.Programs[command], Origin: "component " + o.Name}
		if target, ok := first[e.Content.SHA256]; ok {
			e.Kind, e.Target = tree.Hardlink, target
		} else {
			first[e.Content.SHA256] = e.Path
		}
		entries = append(entries, e)
	}
	return entries
}
