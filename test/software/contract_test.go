//go:build cluster

package software

import (
	"fmt"
	"strings"
)

// asks is what one piece of software wants of a host. Each list has spaces between its items.
type asks struct {
	who, source string
	// writes are folders that its pods mount, creating them if need be, and write to.
	writes string
	// shared are folders whose mounts must propagate to the host.
	shared                   string
	files, programs, modules string
}

var contract = []asks{
	{
		who: "kubeadm", source: "kubernetes: cmd/kubeadm/app/preflight, phases/controlplane/volumes.go and phases/addons/proxy",
		writes: "/etc/kubernetes /var/log/pods /var/log/containers", files: "/etc/ssl/certs /lib/modules /run/systemd/resolve/resolv.conf",
		programs: "losetup mount cp", modules: "overlay br_netfilter nf_conntrack",
	},
	{
		who: "CSI drivers and device plugins", source: "kubernetes: pkg/kubelet/kubelet_getters.go, and k8s.io/kubelet's deviceplugin API",
		writes: "/var/lib/kubelet/plugins /var/lib/kubelet/plugins_registry /var/lib/kubelet/device-plugins", shared: "/var/lib/kubelet",
	},
	{
		who: "Calico", source: "tigera/operator: pkg/render/node.go",
		writes: "/usr/libexec/kubernetes/kubelet-plugins/volume/exec/nodeagent~uds /var/lib/calico /var/run/calico /opt/cni/bin /etc/cni/net.d",
	},
	{
		who: "Cilium", source: "cilium/cilium: Documentation/operations/system_requirements.rst",
		modules: "cls_bpf sch_ingress sch_fq algif_hash vxlan geneve ip_set_hash_ip xt_set xt_comment xt_TPROXY xt_CT xt_mark xt_socket xfrm_user esp4 wireguard",
	},
	{
		who: "Flannel", source: "flannel-io/flannel: Documentation/kube-flannel.yml",
		writes: "/run/flannel", files: "/opt/cni/bin/portmap", modules: "vxlan",
	},
	{
		who: "Multus", source: "k8snetworkplumbingwg/multus-cni: pkg/types/conf.go and deployments/multus-daemonset-thick.yml",
		files:   "/opt/cni/bin/bridge /opt/cni/bin/host-local /opt/cni/bin/macvlan /opt/cni/bin/ipvlan /opt/cni/bin/static /opt/cni/bin/host-device /opt/cni/bin/tuning",
		modules: "macvlan ipvlan 8021q",
	},
	{
		who: "Istio", source: "istio.io: docs/ops/deployment/platform-requirements",
		modules: `iptable_mangle iptable_nat iptable_raw ip6table_nat xt_REDIRECT xt_connmark xt_conntrack xt_owner xt_tcpudp xt_multiport ip_set
			nf_tables nft_ct nft_nat nft_socket nft_tproxy nft_redir`,
	},
	{
		who: "NVIDIA's operator", source: "NVIDIA/nvidia-container-toolkit: cmd/nvidia-ctk-installer",
		writes: "/usr/local/nvidia /etc/containerd/conf.d", files: "/run/containerd/containerd.sock",
	},
	{
		who: "Longhorn, with the layer iscsi", source: "longhorn.io: docs/latest/deploy/install",
		writes: "/var/lib/longhorn", shared: "/var/lib", programs: "bash curl findmnt grep awk blkid lsblk iscsiadm mount.nfs4 cryptsetup dmsetup",
		modules: "iscsi_tcp nfsv4 dm_crypt ext4 xfs",
	},
	{who: "Rook", source: "rook/rook: Documentation/Getting-Started/Prerequisites", programs: "lsblk", modules: "rbd ceph"},
}

func keepsTheContract(n node) {
	var folders []string
	for _, row := range contract {
		folders = append(folders, strings.Fields(row.writes)...)
	}
	n.pod("contract", "for d in /host/*; do touch $d/.probe; done", folders...)
	for _, row := range contract {
		var script string
		for _, probe := range [][2]string{
			{row.writes, `test -e "$x/.probe"`},
			{row.shared, `findmnt -n -o PROPAGATION -T "$x" | grep -q shared`},
			{row.files, `test -e "$x"`},
			{row.programs, `command -v "$x"`},
			// Of the image's kernel, which a container node does not run.
			{row.modules, `modinfo -k "$(ls /lib/modules)" "$x"`},
		} {
			script += fmt.Sprintf("for x in %s; do { %s; } >/dev/null 2>&1 || echo $x; done\n", strings.Join(strings.Fields(probe[0]), " "), probe[1])
		}
		if lacking := n.sh(script); lacking != "" {
			n.t.Errorf("%s lacks %q (%s)", row.who, strings.Fields(lacking), row.source)
		}
	}
	// As Multus' daemon calls a plugin, which calls another: with no path but /opt/cni/bin.
	n.expect(`ip netns add probe
		for verb in ADD DEL; do
			echo '{"cniVersion": "1.0.0", "name": "n", "type": "bridge", "bridge": "probe", "ipam": {"type": "static", "addresses": [{"address": "192.0.2.7/24"}]}}' |
			CNI_COMMAND=$verb CNI_CONTAINERID=probe CNI_NETNS=/run/netns/probe CNI_IFNAME=net1 CNI_PATH=/opt/cni/bin /opt/cni/bin/bridge >/dev/null
			ip -n probe -o -4 address | grep -o 192.0.2.7/24
		done; ip netns del probe; ip link del probe`, "192.0.2.7/24")
	// An installer writes over one plugin, and the others stay.
	n.expect(`echo own >/opt/cni/bin/vrf; for p in /opt/cni/bin/*; do CNI_COMMAND=VERSION $p 2>/dev/null | grep -q supportedVersions || echo $p; done`, "/opt/cni/bin/vrf")
}

func containerdTakesDropIns(n node) {
	n.expect("containerd config dump 2>/dev/null | grep -om1 /usr/lib/cni", "/usr/lib/cni")
	n.sh(`echo 'version = 3
		[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.vendor]
		runtime_type = "io.containerd.runc.v2"' >/etc/containerd/conf.d/99-vendor.toml; systemctl restart containerd`)
	n.expect(`crictl info | python3 -c 'import json, sys
config = json.load(sys.stdin)["config"]
print(*sorted(config["containerd"]["runtimes"]), *config["cni"]["binDirs"])'`, "runc vendor /opt/cni/bin /usr/lib/cni")
}

func chainedPluginStays(n node) {
	const file = "/etc/cni/net.d/10-kiln.conflist"
	chained := n.sh(`python3 -c 'import json, sys
list = json.load(open(sys.argv[1]))
list["plugins"].append({"type": "tuning", "sysctl": {"net.core.somaxconn": "777"}})
json.dump(list, open(sys.argv[1], "w"), sort_keys=True)' ` + file + "; cat " + file)
	// The table is back once the agent has compared all of the pod network again.
	n.sh("nft delete table ip kiln-pods; systemctl restart kiln-boot")
	n.expect("nft list tables | grep -c 'ip kiln-pods$'", "1")
	n.pod("chained", "cat /proc/sys/net/core/somaxconn")
	n.on(plane).expect("kubectl logs chained", "777")
	n.expect("cat "+file, chained)
}
