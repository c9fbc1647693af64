package kubeadm

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/manifests"
)

// userPatch is in the name of each of the user's patches, which so come after Kiln's.
const userPatch = "-user-"

func args(defaults, user map[string]string) []arg {
	all := map[string]string{}
	maps.Copy(all, defaults)
	maps.Copy(all, user)
	var list []arg
	for _, name := range slices.Sorted(maps.Keys(all)) {
		list = append(list, arg{name, all[name]})
	}
	return list
}

// The kubelet reads $$ and $(NAME) in a pod's command.
var commandEscaper = strings.NewReplacer("$$", "$$$$", "$(", "$$(")

// podArgs are flags that reach a static pod's program as they were written.
func podArgs(defaults, user map[string]string) []arg {
	list := args(defaults, user)
	for i := range list {
		list[i].Value = commandEscaper.Replace(list[i].Value)
	}
	return list
}

// programArgs adds to a control-plane program's flags what is set for all of them.
func programArgs(c manifests.Cluster, flags, user map[string]string) []arg {
	if c.LogLevel > 0 {
		flags["v"] = strconv.Itoa(c.LogLevel)
	}
	var gates []string
	for _, name := range slices.Sorted(maps.Keys(c.FeatureGates)) {
		gates = append(gates, fmt.Sprintf("%s=%t", name, c.FeatureGates[name]))
	}
	list := podArgs(flags, user)
	if len(gates) > 0 {
		// A repeated flag adds up, so one program's own gates can follow.
		list = slices.Insert(list, 0, arg{"feature-gates", strings.Join(gates, ",")})
	}
	return list
}

func leaseFlags(l manifests.LeaderElection) map[string]string {
	if l == (manifests.LeaderElection{}) {
		return map[string]string{}
	}
	return map[string]string{
		"leader-elect-lease-duration": l.LeaseDuration,
		"leader-elect-renew-deadline": l.RenewDeadline,
		"leader-elect-retry-period":   l.RetryPeriod,
	}
}

func controllerManagerArgs(c manifests.Cluster) []arg {
	flags := leaseFlags(c.LeaderElection)
	// A new leader makes some 150 requests for its controllers' accounts before it
	// starts any of them, which takes six seconds with the usual burst of 30.
	flags["kube-api-burst"] = "200"
	mask := "node-cidr-mask-size"
	// kubeadm checks the pod range against the per-family flag alone, and takes 24 without it.
	if c.Network.DualStack() || c.Network.NodePrefix != 24 {
		mask += "-ipv4"
	}
	flags[mask] = strconv.Itoa(c.Network.NodePrefix)
	if c.Network.DualStack() {
		flags["node-cidr-mask-size-ipv6"] = strconv.Itoa(c.Network.IPv6.NodePrefix)
	}
	if c.CertificateLife != "" {
		flags["cluster-signing-duration"] = c.CertificateLife
	}
	if c.CloudProvider != "" {
		flags["cloud-provider"] = c.CloudProvider
	}
	return programArgs(c, flags, c.ControllerManager.Args)
}

func networkingOf(n manifests.Network) networking {
	if n.DualStack() {
		return networking{n.Pods.String() + "," + n.IPv6.Pods.String(), n.Services.String() + "," + n.IPv6.Services.String(), n.DNSDomain}
	}
	return networking{n.Pods.String(), n.Services.String(), n.DNSDomain}
}

func commonOf(c manifests.Cluster, kind typeMeta) nodeProgram {
	return nodeProgram{kind, c.FeatureGates, logging{c.LogLevel}}
}

// kubeletOf returns the KubeletConfiguration that all nodes share.
func kubeletOf(c manifests.Cluster) kubeletConfiguration {
	config := kubeletConfiguration{nodeProgram: commonOf(c, typeMeta{kubeletVersion, "KubeletConfiguration"}), ServerTLSBootstrap: true}
	if c.DNS.Address.IsValid() {
		config.ClusterDNS = []netip.Addr{c.DNS.Address}
	}
	// The limit also counts pods on the host's network, of which a control plane has five.
	const usual, least = 110, 10
	if room := c.Network.PodsPerNode(); room < usual && c.Network.Plugin == manifests.PluginBuiltin {
		config.MaxPods = max(room, least)
	}
	return config
}

// patchFiles returns the node's own settings as patches, since the configuration
// of an init is the whole cluster's.
func patchFiles(m manifests.Machine) (Files, error) {
	kubelet := manifests.Object{"apiVersion": json.RawMessage(strconv.Quote(kubeletVersion))}
	if driver := m.Containerd.CgroupDriver; driver != "" {
		kubelet["cgroupDriver"] = json.RawMessage(strconv.Quote(driver))
	}
	if len(m.Network.Nameservers) > 0 {
		kubelet["resolvConf"] = json.RawMessage(strconv.Quote(host.OwnResolvConf))
	}
	maps.Copy(kubelet, m.Kubelet.Config)
	text, err := json.Marshal(kubelet)
	files := Files{kubeletPatch: text}
	for name, p := range m.Kubeadm.Patches {
		base := patchDir + "/" + p.Target + userPatch + name
		switch {
		case err != nil:
		case len(p.JSON) > 0:
			files[base+"+json.json"], err = json.Marshal(p.JSON)
		case len(p.Merge) > 0:
			files[base+"+merge.json"], err = json.Marshal(p.Merge)
		default:
			files[base+"+strategic.json"], err = json.Marshal(p.Strategic)
		}
	}
	return files, err
}
