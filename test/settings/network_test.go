//go:build cluster && linux

package settings

import (
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/test/harness"
)

// ownNetwork has the settings that cannot stand beside those of testdata/cluster.yaml.
const ownNetwork = `
apiVersion: kiln/v1
name: own
cluster:
  network: {plugin: none}
  kubeProxy: {mode: none}
  apiServer:
    encryption: {provider: none}
    audit: {enabled: true, path: "-", policy: {rules: [{level: Request, verbs: [create], resources: [{resources: [configmaps]}]}]}}
nodes:
  solo:
    role: control-plane
    runs: [control-plane, worker]
    ipFrom: {interface: eth0}
    network: {timeServers: [ntp.example.com]}
    containerd:
      config: {plugins: {io.containerd.cri.v1.runtime: {max_container_log_line_size: 12345, containerd: {runtimes: {runc: {pod_annotations: [*odd]}}}}}}
`

func TestANetworkOfOnesOwn(t *testing.T) {
	c := cluster{Project: harness.New(t, "x-odd: &odd "+quoted(odd)+ownNetwork), t: t}
	c.Up()
	c.write("kubeconfig", c.Run("kubeconfig"))
	if got := c.kubectl("get", "daemonsets", "-A", "-o", "name") + c.Exec("solo", "sh", "-c", "ls /etc/cni/net.d 2>/dev/null; ip -o link show type vxlan"); got != "" {
		t.Errorf("kube-proxy or Kiln's network is there:\n%s", got)
	}
	has(t, c.kubectl("get", "node", "solo", "-o", "jsonpath={.status}"), "cni plugin not initialized", `"address":"`+c.Lab().Nodes[0].Address.String()+`"`)

	c.kubectl("wait", "--for=create", "serviceaccount/default")
	c.kubectl("apply", "-f", "testdata/network.yaml")
	c.kubectl("wait", "--for=condition=Ready", "--timeout=60s", "node/solo", "pod/client")
	has(t, c.kubectl("get", "pod", "client", "-o", "jsonpath={.status.podIP}"), "10.233.64.")
	c.Exec("solo", "ip", "link", "show", "own0")
	// Without kube-proxy, the checks that need a Service fail, and take all their time.
	has(t, c.Try("check", "--timeout", "30s").Stdout, "ok      policy       NetworkPolicy is NOT enforced on solo; that is up to your own pod network")
	if strings.Contains(c.kubectl("get", "clusterroles", "-o", "name"), "kiln:network-policy") {
		t.Error("nodes may read pods, and have no use for that")
	}

	c.kubectl("create", "configmap", "heard", "--from-literal=a=telltale")
	// The API server reads a log only from a kubelet whose certificate the cluster's CA has signed.
	has(t, c.Exec("solo", "cat", "/etc/kubernetes/manifests/kube-apiserver.yaml"), "--kubelet-certificate-authority=/etc/kubernetes/pki/ca.crt")
	harness.Eventually(t, 30*time.Second, "the API server's log", func() error {
		_, err := c.try("logs", "-n", "kube-system", "--tail=1", "kube-apiserver-solo")
		return err
	})
	has(t, c.kubectl("logs", "-n", "kube-system", "kube-apiserver-solo"), `"data":{"a":"telltale"}`)
	has(t, c.kubectl("get", "--raw", "/api/v1/nodes/solo/proxy/configz"), `"rotateCertificates":true`, `"serverTLSBootstrap":true`)
	has(t, c.Exec("solo", "crictl", "info"), `"maxContainerLogLineSize": 12345`, quoted(odd))
	has(t, c.Exec("solo", "systemd-analyze", "cat-config", "systemd/timesyncd.conf"), "\nNTP=ntp.example.com\n")
}
