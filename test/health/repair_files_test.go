//go:build cluster && linux

package health

// fate is what a boot does about a damaged file.
type fate int

const (
	// mended files are named on the console and in the status.
	mended fate = iota
	// harmless files are written anew or never read again, and share their turn with another.
	harmless
	// untouched files are users' data.
	untouched
)

// stateRoots are the places in a node's state that belong to kiln-boot, the kubelet, containerd and CNI.
var stateRoots = []string{
	"version", "seeds.json", "etc/kiln", "etc/kubernetes", "etc/cni",
	"var/lib/kiln", "var/lib/kiln-spare", "var/lib/kubelet", "var/lib/containerd", "var/lib/cni",
}

const (
	ctrRoot = `var/lib/containerd/io\.containerd\.`
	pkiDir  = `etc/kubernetes/pki/`
	podDir  = `var/lib/kubelet/pods/[^/]+/`
)

// stateFiles has a row for every file below stateRoots, where the first regular expression that matches counts.
// Each file has a turn, but of those that are alike, only one.
var stateFiles = []struct {
	pattern string
	fate    fate
	alike   bool
}{
	{`var/lib/kiln/node\.json`, mended, false},
	{`var/lib/kubelet/(cpu_manager|memory_manager|allocated_pods|actuated_pods|dra_manager|graceful_node_shutdown)_state`, mended, false},
	{ctrRoot + `(metadata\.v1\.bolt/meta|snapshotter\.v1\.overlayfs/metadata)\.db`, mended, false},
	{ctrRoot + `snapshotter\.v1\.overlayfs/snapshots/\d+/fs/.*/kube-proxy`, mended, true},
	{ctrRoot + `content\.v1\.content/blobs/sha256/\w+`, mended, true},
	{ctrRoot + `grpc\.v1\.introspection/uuid`, mended, false},
	{ctrRoot + `grpc\.v1\.cri/containers/\w+/status`, mended, true},
	{`var/lib/cni/results/.+`, mended, true},
	{`version`, mended, false},
	{`var/lib/kiln/(wireguard-v1\.key|metadata-service|disks\.json)`, mended, false},
	{`etc/kiln/ticket\.json`, mended, false},
	{`etc/cni/net\.d/10-kiln\.conflist`, mended, false},
	{`var/lib/kiln/loaded/index\.json`, mended, false},
	{`var/lib/kiln/loaded/blobs/sha256/\w+`, mended, true},
	{`var/lib/kiln-spare/files/.+`, mended, true},
	{`var/lib/kubelet/(config\.yaml|instance-config\.yaml|kubeadm-flags\.env)`, mended, false},
	{`var/lib/kubelet/pki/kubelet-(client|server)-[\w-]+\.pem`, mended, false},
	{`var/lib/kubelet/image_manager/pulled/sha256-[\w-]+`, mended, true},
	{`var/lib/kubelet/device-plugins/kubelet_internal_checkpoint`, mended, false},
	{`etc/kubernetes/(admin|super-admin|kubelet|controller-manager|scheduler)\.conf`, mended, false},
	{`etc/kubernetes/manifests/(etcd|kube-apiserver|kube-controller-manager|kube-scheduler)\.yaml`, mended, false},
	{`etc/kubernetes/patches/kubeletconfiguration-kiln\+merge\.json`, mended, false},
	{pkiDir + `(ca|apiserver|apiserver-kubelet-client|apiserver-etcd-client|front-proxy-ca|front-proxy-client)\.(crt|key)`, mended, false},
	{pkiDir + `etcd/(ca|server|peer|healthcheck-client)\.(crt|key)`, mended, false},
	{pkiDir + `(sa\.key|sa\.pub|kiln/encryption\.key)`, mended, false},
	{pkiDir + `kiln/(encryption|admission|audit-policy|authentication)\.json`, mended, false},
	{pkiDir + `kiln/(authorizers\.yaml|authorization\.yaml|revocations\.v1\.json|revocations\.conf)`, mended, false},

	{`seeds\.json`, harmless, false},
	{`var/lib/kiln-spare/damaged/.+`, harmless, true},
	{ctrRoot + `grpc\.v1\.cri/sandboxes/\w+/(hostname|hosts|resolv\.conf)`, harmless, true},
	{podDir + `etc-hosts`, harmless, true},
	{podDir + `(containers|plugins)/.+`, harmless, true},

	// The files of a layer are all like the one above, and the rest is what containers have written.
	{ctrRoot + `snapshotter\.v1\.overlayfs/snapshots/.+`, untouched, true},
	{podDir + `volumes/.+`, untouched, true},
	{`var/lib/kiln/(volumes|exports)/.+`, untouched, true},
}
