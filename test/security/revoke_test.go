//go:build cluster

package security

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/operator"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

const revokingManifest = `apiVersion: kiln/v1
name: revoking
image: {layers: [lb]}
cluster:
  cloudProvider: external
  endpoint: {mode: lb}
  apiServer: {certSANs: [api.example.com, 203.0.113.9]}
roles:
  control-plane: {count: 1}
  worker: {count: 1}
  edge: {runs: [lb, worker], count: 1}
`

func TestRevokedMeansRevoked(t *testing.T) {
	p := harness.New(t, revokingManifest)
	p.Up("--lease", "30s")
	owner := p.Run("kubeconfig")
	c := revoking{p, t, must.Get(kube.ParseKubeconfig([]byte(owner))), p.API(), map[string]pki.Pair{}, map[string]pki.Pair{"the owner": pairIn(owner)}}
	for _, stage := range []struct {
		name string
		run  func(revoking)
	}{
		{"kubeconfigs in a person's name", revoking.persons},
		{"an operator", revoking.operator},
		{"no machine takes another's address", revoking.addresses},
		{"a cloud's addresses", revoking.cloud},
		{"a node and its replacement", revoking.node},
		{"control planes that join later", revoking.laterPlanes},
		{"a control plane that was off, without the rendezvous", revoking.reboot},
		{"a control plane", revoking.controlPlane},
		{"a restore", revoking.restore},
	} {
		t.Run(stage.name, func(t *testing.T) {
			in := c
			in.Project, in.t = p.For(t), t
			defer func() {
				if t.Failed() {
					t.Log(in.Try("status").Stdout)
				}
			}()
			stage.run(in)
		})
	}
}

func (c revoking) persons() {
	const configMaps = "/api/v1/namespaces/default/configmaps"
	for name, may := range map[string]struct {
		flags string
		// want is whether it can read Nodes, write a ConfigMap and read the bindings.
		want [3]bool
	}{
		"vera": {"", [3]bool{true, false, false}}, "ed": {"--access edit", [3]bool{true, true, false}},
		"ada": {"--access admin --group ops", [3]bool{true, true, true}}, "nobody": {"--access none", [3]bool{}},
	} {
		c.kept[name] = pairIn(c.Run(append([]string{"kubeconfig", "--user", name}, strings.Fields(may.flags)...)...))
		api := c.as(c.kept[name])
		c.await(30*time.Second, name+" has that access", func() error {
			_, errNodes := api.Raw(c.t.Context(), "/api/v1/nodes")
			_, errWrite := kube.Create(c.t.Context(), api, configMaps, json.RawMessage(`{"metadata": {"generateName": "by-"}}`))
			_, errBindings := api.Raw(c.t.Context(), "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings?limit=1")
			if got := [3]bool{errNodes == nil, errWrite == nil, errBindings == nil}; got != may.want {
				return fmt.Errorf("got %v: %w", got, errors.Join(errNodes, errWrite, errBindings))
			}
			return nil
		})
	}
	c.prints(2, "the cluster's own", "kubeconfig", "--user", "eve", "--group", "system:masters")
	c.prints(2, "the cluster's own", "kubeconfig", "--user", "system:node:worker-1")
	c.prints(0, "ops", "credential", "list")
	c.prints(2, "no kubeconfig of", "credential", "revoke", "--user", "adda", "--yes")

	watchEnded := c.watching(c.kept["ada"])
	c.prints(0, "refused by the API server on control-plane-1.", "credential", "revoke", "--user", "ada", "--yes")
	c.end("ada")
	c.kept["ada's next"] = pairIn(c.Run("kubeconfig", "--user", "ada"))
	c.wantVerdicts()
	c.await(10*time.Second, "her watch has ended", watchEnded)
}

func (c revoking) operator() {
	l := c.Lab()
	ring, _, err := keyring.Import(c.t.TempDir(), "", must.Get(must.Get(l.Keyring()).ExportOperator("carol", time.Now(), time.Hour)))
	harness.Must(c.t, err)
	carol := must.Get(operator.Connect(must.Get(l.Manifest()), ring, l.URLs()))
	defer carol.Close()
	c.kept["carol"] = pairIn(string(must.Get(carol.Kubeconfig(c.t.Context(), time.Hour))))
	c.kept["by carol"] = pairIn(string(must.Get(carol.KubeconfigFor(c.t.Context(), protocol.Person{User: "ed", Access: protocol.AccessAdmin}, time.Hour))))
	c.wantVerdicts()

	c.prints(0, " end at ", "credential", "revoke", "--operator", "carol", "--after", "5s", "--yes")
	c.Run("lab", "stop", "rendezvous")
	defer c.Run("lab", "start", "rendezvous")
	c.end("carol", "by carol")
	c.await(15*time.Second, "her kubeconfigs are refused without the rendezvous", func() error { return c.verdicts(c.ask) })
}

func (c revoking) addresses() {
	c.awaitReady("worker-1")
	l := c.Lab()
	m := must.Get(l.Manifest())
	ticket := must.Get(must.Get(l.Keyring()).Ticket(m, manifests.Machine{Role: "worker"}))
	stranger := must.Get(client.New(l.URLs(), ticket.Pin, nil))
	defer stranger.Close()
	for address, want := range map[string]string{
		c.address("worker-1"): "belongs to worker-1", c.address("edge-1"): "belongs to edge-1", c.address("control-plane-1"): "belongs to control-plane-1",
		"203.0.113.9": "the API server goes by", m.Cluster.Network.Services.Addr().Next().String(): "pods or services",
	} {
		_, err := stranger.Enrol(c.t.Context(), protocol.Enrolment{
			Credential: ticket.Credential, Hostname: "mistaken", Address: netip.MustParseAddr(address), Kubernetes: m.Image.Kubernetes, CSR: must.Get(pki.NewCSR(must.Get(pki.NewKey()))),
		})
		if err == nil || !strings.Contains(err.Error(), want) {
			c.t.Errorf("enrolling at %s: got %v, want %q", address, err, want)
		}
	}

	// A balancer that is also a worker keeps its kubelet's certificate, which no kubeconfig takes for the API's.
	c.awaitLogs("edge-1")
	kubelet := must.Get(pki.ParseCertificate(c.kubelets("edge-1", "server").Certificate))
	api := must.Get(pki.ParseCertificate(c.Exec("control-plane-1", "cat", "/etc/kubernetes/pki/apiserver.crt")))
	if kubelet.VerifyHostname(c.owner.ServerName) == nil || api.VerifyHostname(c.owner.ServerName) != nil || api.VerifyHostname(c.address("edge-1")) == nil {
		c.t.Errorf("kubeconfigs ask for %q; the kubelet has %q %q, and the API %q %q", c.owner.ServerName, kubelet.DNSNames, kubelet.IPAddresses, api.DNSNames, api.IPAddresses)
	}
}

// list writes a Node's addresses, as a cloud's controller does and a kubelet may.
func (c revoking) list(as *kube.Client, node string, more ...string) {
	addresses := []kube.NodeAddress{{Type: "InternalIP", Address: c.address(node)}, {Type: "Hostname", Address: node}}
	for _, host := range more {
		kind := "ExternalDNS"
		if _, err := netip.ParseAddr(host); err == nil {
			kind = "ExternalIP"
		}
		addresses = append(addresses, kube.NodeAddress{Type: kind, Address: host})
	}
	harness.Must(c.t, kube.Patch(c.t.Context(), as, "/api/v1/nodes/"+node+"/status", kube.Node{Status: kube.NodeStatus{Addresses: addresses}}))
}

func (c revoking) cloud() {
	added := []string{"198.51.100.7", "ip-198-51-100-7.compute.example"}
	c.list(c.admin, "worker-1", added...)
	var last *x509.Certificate
	for _, what := range []string{"a certificate", "the next"} {
		c.Exec("worker-1", "sh", "-c", "rm -f /var/lib/kubelet/pki/kubelet-server-*; systemctl restart kubelet")
		c.await(time.Minute, "the kubelet has "+what+" for the cloud's names", func() error {
			got, err := pki.ParseCertificate(c.TryExec("worker-1", "cat", "/var/lib/kubelet/pki/kubelet-server-current.pem").Stdout)
			if err != nil || got.Equal(last) {
				return errors.Join(err, errors.New("it has no new one"))
			}
			if err = errors.Join(got.VerifyHostname(added[0]), got.VerifyHostname(added[1])); err == nil {
				last = got
			}
			return err
		})
		c.awaitLogs("worker-1")
	}

	kubelet := c.kubelets("edge-1", "client")
	others := []string{
		"worker-1", c.address("worker-1"), "control-plane-1", c.address("control-plane-1"), "kubernetes", "API.example.com", "203.0.113.9",
		must.Get(c.Lab().Manifest()).Cluster.Network.Services.Addr().Next().String(), "127.0.0.1", "hook.default.svc",
	}
	// Stopped, the kubelet does not ask for these itself.
	c.Exec("edge-1", "systemctl", "stop", "kubelet")
	defer c.Exec("edge-1", "systemctl", "start", "kubelet")
	c.list(c.as(kubelet), "edge-1", others...)
	defer c.list(c.admin, "edge-1")
	for _, host := range slices.Concat(others, added) {
		if _, err := c.request(kubelet, "edge-1", "edge-1", host); err == nil || !strings.Contains(err.Error(), "denied: edge-1 may not have") {
			c.t.Errorf("a certificate for %s: %v", host, err)
		}
	}
	if _, err := c.request(kubelet, "edge-1", "edge-1", c.address("edge-1")); err != nil {
		c.t.Errorf("a certificate for its own name: %v", err)
	}
}

func (c revoking) node() {
	c.kept["kubelet"], c.kept["reader"], c.kept["another kubelet"] = c.kubelets("worker-1", "client"), c.reader("worker-1"), c.kubelets("edge-1", "client")
	c.kept["renewed earlier"] = must.Get(c.request(c.kept["kubelet"], "worker-1"))
	c.wantVerdicts()
	watchEnded := c.watching(c.kept["reader"])
	c.prints(0, "refused by the API server on control-plane-1.", "node", "revoke", "worker-1", "--yes")
	c.end("kubelet", "reader", "renewed earlier")
	c.wantVerdicts()
	c.await(10*time.Second, "its watch has ended", watchEnded)
	c.await(10*time.Second, "its Node is not Ready, and its pod is deleted", func() error {
		n, errNode := kube.Get[kube.Node](c.t.Context(), c.admin, "/api/v1/nodes/worker-1")
		if _, terminating, err := c.proxyOn("worker-1"); n.Ready() || !terminating {
			return errors.Join(errNode, err, fmt.Errorf("ready: %t, terminating: %t", n.Ready(), terminating))
		}
		return nil
	})

	c.replace("worker-1")
	c.Run("lab", "start", "worker-1")
	c.awaitReady("worker-1")
	c.awaitLogs("worker-1")
	c.kept["new kubelet"], c.kept["new reader"] = c.kubelets("worker-1", "client"), c.reader("worker-1")
	renewed, err := c.request(c.kept["new kubelet"], "worker-1")
	harness.Must(c.t, err)
	c.kept["renewed since"] = renewed
	c.wantVerdicts()
}

// sample keeps one certificate of each kind, since asking one API server takes a program each time.
func (c revoking) sample() revoking {
	c.ended = map[string]pki.Pair{"kubelet": c.ended["kubelet"], "ada": c.ended["ada"], "by carol": c.ended["by carol"]}
	c.kept = map[string]pki.Pair{"new kubelet": c.kept["new kubelet"]}
	return c
}

func (c revoking) laterPlanes() {
	for _, name := range []string{"control-plane-2", "control-plane-3"} {
		c.Run("lab", "add", "--role", "control-plane", "--set", "roles.control-plane.count=3")
		if err := c.sample().verdicts(func(p pki.Pair) error { return c.at(name, p) }); err != nil {
			c.t.Errorf("on %s: %v", name, err)
		}
	}
}

func (c revoking) reboot() {
	const plane = "control-plane-3"
	c.Run("lab", "stop", plane)
	c.prints(0, "refused by the API server on control-plane-1, control-plane-2.", "credential", "revoke", "--user", "vera", "--yes")
	c.end("vera")
	c.Run("lab", "stop", "rendezvous")
	defer c.Run("lab", "start", "rendezvous")
	c.Run("lab", "start", plane)
	c.await(time.Minute, "it refuses what was revoked meanwhile", func() error { return isRevoked(c.at(plane, c.ended["vera"])) })
	c.await(10*time.Second, "and all else", func() error { return c.sample().verdicts(func(p pki.Pair) error { return c.at(plane, p) }) })
}

func (c revoking) controlPlane() {
	const plane = "control-plane-2"
	c.awaitReady("control-plane-1", plane, "control-plane-3")
	c.kept["its admin.conf"], c.kept["its kubelet"] = pairIn(c.Exec(plane, "cat", "/etc/kubernetes/admin.conf")), c.kubelets(plane, "client")
	c.kept["another admin.conf"] = pairIn(c.Exec("control-plane-3", "cat", "/etc/kubernetes/admin.conf"))
	c.prints(0, "may STILL WORK on the revoked "+plane, "node", "revoke", plane, "--yes")
	c.end("its admin.conf", "its kubelet")
	c.prints(0, "remove its etcd member", "node", "remove", plane, "--yes", "--timeout", "1m")
	const files = "/etc/kubernetes/pki/"
	members := c.Exec("control-plane-1", "etcdctl", "--cacert", files+"etcd/ca.crt", "--cert", files+"apiserver-etcd-client.crt", "--key", files+"apiserver-etcd-client.key", "member", "list")
	if strings.Contains(members, plane) || !strings.Contains(members, "control-plane-3") {
		c.t.Errorf("etcd's members are\n%s", members)
	}
	c.await(30*time.Second, "its Node is gone and its disk wiped", func() error {
		if _, err := c.admin.Raw(c.t.Context(), "/api/v1/nodes/"+plane); !kube.IsNotFound(err) {
			return errors.Join(err, errors.New("its Node is there"))
		}
		if _, err := os.Stat(c.disk(plane, files+"ca.key")); err == nil {
			return errors.New("it has the CA's key")
		}
		return c.verdicts(c.ask)
	})
}

func (c revoking) restore() {
	identity := must.Get(age.GenerateX25519Identity())
	harness.Must(c.t, os.WriteFile(c.Path("identity"), []byte(identity.String()), 0o600))
	c.Run("backup", "-o", "backup", "--recipient", identity.Recipient().String())
	c.replace("control-plane-1", "control-plane-3")
	c.Run("lab", "stop", "rendezvous")
	harness.Must(c.t, os.RemoveAll(c.Lab().Home("rendezvous")))
	c.Run("restore", "backup", "--identity", "identity", "--yes")
	c.Run("lab", "start", "rendezvous", "control-plane-1")
	c.awaitReady("control-plane-1")
	c.end("another admin.conf")
	c.await(30*time.Second, "the same are refused", func() error { return c.verdicts(c.ask) })
	c.prints(0, "refused by the API server on control-plane-1.", "credential", "revoke", "--user", "ed", "--yes")
	c.end("ed")
	c.wantVerdicts()
}
