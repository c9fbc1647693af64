//go:build cluster && linux

package settings

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

// importAndStart runs what kiln import prints, unchanged, and returns its Ready Nodes.
func importAndStart(t *testing.T, installer, inventory string) (*harness.Project, map[string]kube.Node) {
	need.Root(t)
	path := filepath.Join(t.TempDir(), "hosts")
	harness.Must(t, os.WriteFile(path, []byte(inventory), 0o644))
	cmd := exec.Command(harness.Source(t, "bin", "kiln"), "import", installer, path)
	cmd.Stderr = t.Output()
	manifest, err := cmd.Output()
	harness.Must(t, err)
	p := harness.New(t, string(manifest))
	p.Up()
	list, err := kube.List[kube.Node](t.Context(), p.API(), "/api/v1/nodes")
	harness.Must(t, err)
	nodes := map[string]kube.Node{}
	for _, n := range list {
		if n.Ready() {
			nodes[n.Name] = n
		}
	}
	return p, nodes
}

// ownTaints leaves out those that a Node still has for a moment after it is Ready.
func ownTaints(n kube.Node) []kube.Taint {
	return slices.DeleteFunc(slices.Clone(n.Spec.Taints), func(t kube.Taint) bool { return strings.HasPrefix(t.Key, "node.kubernetes.io/") })
}

func wantShare(t *testing.T, n kube.Node, pods string, bits int) {
	t.Helper()
	share, err := netip.ParsePrefix(strings.Join(n.Spec.PodCIDRs, ","))
	if err != nil || share.Bits() != bits || !netip.MustParsePrefix(pods).Contains(share.Addr()) {
		t.Errorf("%s has the pod ranges %v, not a /%d of %s", n.Name, n.Spec.PodCIDRs, bits, pods)
	}
}

func wantInAPI(t *testing.T, p *harness.Project, path, want string) {
	t.Helper()
	if body, err := p.API().Raw(t.Context(), path); err != nil || !strings.Contains(string(body), want) {
		t.Errorf("%s lacks %s: %v\n%s", path, want, err, body)
	}
}

func TestImportedKubesprayClusterComesUp(t *testing.T) {
	// The groups overlap as Kubespray's inventory builder has them: etcd has one member beyond the control planes.
	p, nodes := importAndStart(t, "kubespray", `
[kube_control_plane]
node[1:2]
[etcd]
node[1:3]
[kube_node]
node[2:3]
[gpu]
node3 node_labels="{'name': '{{ inventory_hostname }}'}"
[gpu:vars]
node_taints=['gpu=true:NoSchedule']
[all:vars]
kube_service_addresses=10.100.0.0/20
kube_network_node_prefix=25
`)
	if len(nodes) != 3 {
		t.Fatalf("Ready: %v", nodes)
	}
	wantShare(t, nodes["node1"], "10.233.64.0/18", 25)
	for name, want := range map[string]string{"node1": "[{node-role.kubernetes.io/control-plane  NoSchedule}]", "node2": "[]", "node3": "[{gpu true NoSchedule}]"} {
		taints := ownTaints(nodes[name])
		_, plane := nodes[name].Labels["node-role.kubernetes.io/control-plane"]
		if fmt.Sprint(taints) != want || plane != (name != "node3") {
			t.Errorf("%s has the taints %v and the labels %v", name, taints, nodes[name].Labels)
		}
		p.Exec(name, "systemctl", "is-active", "etcd.service")
	}
	if labels := nodes["node3"].Labels; labels["name"] != "node3" {
		t.Errorf("node3 has the labels %v", labels)
	}
	wantInAPI(t, p, "/api/v1/namespaces/kube-system/services/cluster-dns", `"10.100.0.3"`)
	p.Run("check")
}

func TestImportedOpenShiftClusterComesUp(t *testing.T) {
	p, nodes := importAndStart(t, "openshift", `
[OSEv3:children]
masters
nodes
etcd
lb
[OSEv3:vars]
openshift_master_cluster_hostname=balancer.example.com
[masters]
master
[etcd]
store
[lb]
balancer
[nodes]
master openshift_node_group_name=node-config-all-in-one
`)
	master := nodes["master"]
	if len(nodes) != 1 || len(ownTaints(master)) > 0 || master.Labels["node-role.kubernetes.io/infra"] != "true" {
		t.Fatalf("Ready: %v", nodes)
	}
	wantShare(t, master, "10.128.0.0/14", 23)
	wantInAPI(t, p, "/api/v1/namespaces/default/services/kubernetes", `"172.30.0.1"`)
	p.Exec("store", "systemctl", "is-active", "etcd.service")
	p.Exec("balancer", "systemctl", "is-active", "haproxy.service")
	if pods := p.Exec("master", "ls", "/etc/kubernetes/manifests"); strings.Contains(pods, "etcd") {
		t.Errorf("etcd has a machine of its own, and the master has the static pods\n%s", pods)
	}
}
