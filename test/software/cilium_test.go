//go:build cluster

package software

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
	"github.com/kiln/kiln/test/standin"
)

const (
	// etcdMachine is no Node, so the pod network masquerades what goes there, and the nodes' firewalls take it for a stranger.
	etcdMachine = "etcd-1"
	ciliumLab   = `  kubeProxy: {mode: %s}
  node: {firewall: {default: deny}}
apiVersion: kiln/v1
name: cilium
roles:
  control-plane: {count: 1, runs: [control-plane, worker]}
  etcd: {count: 1}
  worker: {count: 1}
`
)

// fromPage returns what the pattern's groups take of the manual's page, a line for each.
func fromPage(t *testing.T, pattern string) string {
	page, err := os.ReadFile(harness.Source(t, "docs", "tasks", "use-another-pod-network.md"))
	harness.Must(t, err)
	match := regexp.MustCompile(pattern).FindStringSubmatch(string(page))
	if match == nil {
		t.Fatalf("the page has no %s", pattern)
	}
	return strings.Join(match[1:], "\n")
}

// TestCilium installs the manual's add-on, with the chart and the programs of Cilium's Go module.
func TestCilium(t *testing.T) {
	need.Root(t)
	declared := fromPage(t, "(?s)## Cilium\n+```yaml\n(.*?)```")
	recipe, images := ciliumRecipe(fromPage(t, `(?s)## Cilium.*?version: (\S+)`)), filepath.Join(t.TempDir(), "cilium.tar")
	saveCilium(t, recipe, images)
	declared = regexp.MustCompile(`chart: .*\nrepository: .*\nversion: .*`).ReplaceAllLiteralString(declared, "chart: ./chart\nvaluesFiles: [lab.yaml, mode.yaml]\nskipImages: [quay.io/cilium/]")
	lab, err := os.ReadFile("testdata/cilium-lab.yaml")
	harness.Must(t, err)

	for _, c := range []struct{ name, mode, values string }{
		{"without kube-proxy", "none", fromPage(t, "add the values `(.*?)` and `(.*?)`")},
		{"with kube-proxy", "nftables", "{}"},
	} {
		t.Run(c.name, func(t *testing.T) {
			before := hostSettings(t)
			n := node{harness.New(t, fromPage(t, "(?s)```yaml\n(.*?)```")+fmt.Sprintf(ciliumLab, c.mode)), t, plane}
			harness.Must(t, os.CopyFS(n.Path("addons/network/chart"), os.DirFS(filepath.Join(standin.Source(t, recipe), "install/kubernetes/cilium"))))
			for name, text := range map[string]string{"addon.yaml": declared, "lab.yaml": string(lab), "mode.yaml": c.values} {
				harness.Must(t, os.WriteFile(n.Path("addons/network", name), []byte(text), 0o644))
			}
			n.Run("lock")
			n.Up()
			defer func() {
				if after := hostSettings(t); !maps.Equal(before, after) {
					t.Errorf("this machine had %q, and now has %q", before, after)
				}
				if t.Failed() {
					t.Log(n.sh(`kubectl get pods -A -o wide; kubectl get events -A --field-selector type=Warning | tail -20
						kubectl -n kube-system logs -l app.kubernetes.io/part-of=cilium --all-containers --prefix --ignore-errors --tail 300 | grep -v level=info | cut -c -900`))
				}
			}()
			if status := n.Status(); status.Well {
				t.Errorf("all is well without a pod network: %+v", status)
			}
			t.Log(n.Try("status").Stdout)
			cgroups := []string{n.ownCgroup(), n.on(worker).ownCgroup()}
			n.Run("lab", "load", images)
			n.sh("kubectl label nodes --all confined=true")
			passesChecks(n)

			replaces := c.mode == "none"
			n.step("who serves Services", func(n node) {
				n.expect("kubectl -n kube-system get daemonsets -o name | cut -d/ -f2 | xargs", map[bool]string{true: "cilium", false: "cilium kube-proxy"}[replaces])
				n.expect("ls /etc/cni/net.d; cat /proc/sys/kernel/timer_migration", "05-cilium.conflist\n0")
				// With BPF host routing, no pod's packet passes nftables on its way out.
				status := n.sh("kubectl -n kube-system exec ds/cilium -c cilium-agent -- cilium-dbg status")
				if n.t.Log(status); strings.Contains(status, "Host: BPF") != replaces {
					n.t.Error("the node routes in the other way")
				}
				for _, cgroup := range cgroups {
					if hooked := connectHooks(n.t, cgroup) > 0; hooked != replaces {
						n.t.Errorf("%s balances sockets: %t", cgroup, hooked)
					}
				}
			})
			n.pod("web-0", "httpd -p 8080 -h /etc")
			n.on(worker).pod("web-1", "httpd -p 8080 -h /etc")
			n.step("the firewall", func(n node) { firewallHoldsBesideCilium(n, replaces) })
			n.step("the metadata service", metadataIsClosedBesideCilium)
			if replaces {
				n.step("a reboot", func(n node) {
					n.Run("lab", "stop", worker)
					n.Run("lab", "start", worker)
					// The API still has the state from before, until Cilium has given the pod a network again.
					n.expect(`kubectl wait pod/web-1 --timeout 3m --for 'jsonpath={.status.containerStatuses[0].restartCount}=1' >/dev/null &&
						kubectl -n kube-system wait pods --all --timeout 2m --for condition=Ready >/dev/null`, "")
					passesChecks(n)
					pod := harness.Place{Node: worker, Pod: "web-1"}
					n.WantReach(pod, []string{n.at(plane, "6443")}, []string{n.at(etcdMachine, "2379")})
				})
			}
		})
	}
}

// passesChecks covers pods across nodes, a Service by its name, and a NetworkPolicy.
func passesChecks(n node) {
	n.t.Log(n.Run("status", "--wait", "--timeout", "5m"))
	report := n.Run("check")
	if n.t.Log(report); !strings.Contains(report, "a NetworkPolicy blocked one port and let another pass, on 2 of the nodes") {
		n.t.Error("the policy was not enforced")
	}
}

func (n node) at(machine, port string) string {
	m, _ := n.Lab().Node(machine)
	return m.Address.String() + ":" + port
}

func firewallHoldsBesideCilium(n node, nodePortsBypass bool) {
	n.sh("kubectl create service nodeport web --tcp 80:8080 --node-port 30080")
	const health = "4240"
	stranger, nodePort := harness.Place{Node: etcdMachine}, []string{n.at(plane, "30080"), n.at(worker, "30080")}
	open, closed := []string{n.at(plane, "6443")}, []string{n.at(worker, "10250"), n.at(worker, health), n.at(plane, health)}
	n.WantReach(harness.Place{Node: plane}, []string{n.at(worker, "10250"), n.at(worker, health), n.at(worker, "30080"), n.at(etcdMachine, "2379")}, nil)
	for machine, pod := range map[string]string{plane: "web-0", worker: "web-1"} {
		n.WantReach(harness.Place{Node: machine, Pod: pod}, []string{n.at(plane, "6443"), n.at(plane, "10250"), n.at(worker, "10250")}, []string{n.at(etcdMachine, "2379")})
	}
	if !nodePortsBypass {
		n.WantReach(stranger, open, append(closed, nodePort...))
		n.Run("apply", "--yes", "--timeout", "1m", "--set", "cluster.node.firewall.allow=[{port: 30080}]")
	}
	n.WantReach(stranger, append(open, nodePort...), closed)
}

// The stand-in exists only in the lab's closed network.
func metadataIsClosedBesideCilium(n node) {
	service, dns := []string{"169.254.169.254:80"}, []string{"169.254.169.254:53"}
	n.AddAddresses("169.254.169.254/32")
	harness.StandIn(n.t, n.Network(), "user-data", service[0], dns[0])
	pod := harness.Place{Node: worker, Pod: "web-1"}
	n.WantReach(harness.Place{Node: worker}, service, nil)
	n.WantReach(pod, dns, service)
	n.Run("apply", "--yes", "--timeout", "1m", "--set", "cluster.metadataService.allow=[default]")
	n.WantReach(pod, service, nil)
}
