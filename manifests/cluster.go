package manifests

import "net/netip"

// Cluster holds what all of a cluster's machines share.
type Cluster struct {
	Network           Network   `json:"network"`
	Endpoint          Endpoint  `json:"endpoint"`
	DNS               DNS       `json:"dns,omitzero"`
	APIServer         APIServer `json:"apiServer"`
	ControllerManager Component `json:"controllerManager,omitzero"`
	Scheduler         Component `json:"scheduler,omitzero"`
	Etcd              Component `json:"etcd,omitzero"`
	KubeProxy         KubeProxy `json:"kubeProxy"`
	Metrics           Metrics   `json:"metrics,omitzero"`
	// FeatureGates are set on the API server, the controller manager, the scheduler, kube-proxy and the kubelet.
	FeatureGates map[string]bool `json:"featureGates,omitempty"`
	// LogLevel is the verbosity of those five programs, from 0 to 10.
	LogLevel       int            `json:"logLevel,omitempty"`
	LeaderElection LeaderElection `json:"leaderElection,omitzero"`
	// CertificateLife is how long the machines' certificates last, from 2m to the default of 8760h. They renew themselves.
	CertificateLife string `json:"certificateLife,omitempty"`
	// CloudProvider is external for a cloud's controller manager, which you install. Until then Nodes are tainted.
	CloudProvider string `json:"cloudProvider,omitempty"`
	// Registries say how nodes pull, by HOST or HOST:PORT; "*" is every registry that has no entry.
	// A host's CA, login and insecure also hold where it serves as a mirror.
	Registries map[string]Registry `json:"registries,omitempty"`
	// ImageRepository is the HOST or HOST/PATH under whose name the baked images of Kubernetes run.
	ImageRepository string `json:"imageRepository,omitempty"`
	Proxy           Proxy  `json:"proxy,omitzero"`

	MetadataService MetadataService `json:"metadataService,omitzero"`
	// Addons turns on, by name, add-ons that image.addons lists. One that is taken out is deleted from the cluster.
	Addons map[string]Addon `json:"addons,omitempty"`
	NFS    NFSStorage       `json:"nfs,omitzero"`
	Backup Backup           `json:"backup,omitzero"`
	// Node holds per-node settings for all nodes.
	Node Settings `json:"node"`
}

// Network lays out the cluster's addresses and names.
type Network struct {
	// Pods is the IPv4 range of pods.
	Pods netip.Prefix `json:"pods"`
	// Services is the IPv4 range of Services, from /12 to /28.
	Services netip.Prefix `json:"services"`
	// NodePrefix is the prefix length of each node's share of the pod range.
	NodePrefix int `json:"nodePrefix"`
	// DNSDomain is the domain of Services' names.
	DNSDomain string `json:"dnsDomain"`
	// Plugin is the pod network: builtin, or none to make way for another.
	Plugin Plugin `json:"plugin"`
	IPv6   IPv6   `json:"ipv6,omitzero"`
	// Encryption is that of pods' traffic between nodes: none, the default, or wireguard.
	Encryption string `json:"encryption,omitempty"`
}

// Encrypted reports whether the built-in network uses WireGuard in place of VXLAN.
func (n Network) Encrypted() bool { return n.Encryption == "wireguard" }

// PodsPerNode is the number of addresses that the built-in network has for one node's pods.
func (n Network) PodsPerNode() int { return 1<<(32-n.NodePrefix) - 3 }

// Plugin chooses who provides the pod network.
type Plugin string

// The pod networks.
const (
	PluginBuiltin Plugin = "builtin"
	PluginNone    Plugin = "none"
)

// Endpoint chooses what stands behind each node's loopback balancer.
type Endpoint struct {
	// Mode says what stands behind each node's loopback balancer: the control planes
	// (local), an outside balancer (external), a virtual IP (vip), or the lb machines (lb).
	Mode EndpointMode `json:"mode"`
	// Address is the outside balancer (HOST or HOST:PORT) or the virtual IP.
	Address string `json:"address,omitempty"`
	// PublicName is the HOST or HOST:PORT that operators' kubeconfigs name.
	PublicName string `json:"publicName,omitempty"`
}

// EndpointMode is a way to reach the API servers.
type EndpointMode string

// The endpoint modes.
const (
	EndpointLocal    EndpointMode = "local"
	EndpointExternal EndpointMode = "external"
	EndpointVIP      EndpointMode = "vip"
	EndpointLB       EndpointMode = "lb"
)

// Component adjusts one control-plane program.
type Component struct {
	// Args are extra flags, named without leading dashes.
	Args map[string]string `json:"args,omitempty"`
}

// Metrics are those that Kubernetes' own programs serve only on loopback.
type Metrics struct {
	// Expose serves the metrics of etcd, the controller manager, the scheduler and kube-proxy at each machine's address,
	// over TLS, to service accounts that may get /metrics.
	Expose bool `json:"expose,omitempty"`
}

// KubeProxy adjusts kube-proxy.
type KubeProxy struct {
	// Mode is how it routes Services: nftables, iptables or ipvs; none leaves kube-proxy out.
	Mode string `json:"mode"`
	// Config is merged over Kiln's KubeProxyConfiguration.
	Config Object `json:"config,omitempty"`
}
