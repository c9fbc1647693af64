//go:build cluster

package security

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

// walled is a lab with a stand-in for a cloud, and the settings that have been applied to it.
type walled struct {
	*harness.Project
	t        *testing.T
	api      *kube.Client
	settings map[string]string
}

var (
	onPlane, onWorker, onBalancer = harness.Place{Node: "control-plane-1"}, harness.Place{Node: "worker-1"}, harness.Place{Node: "lb-1"}
	// The pod trusted is in the namespace cloud, and the others are in default.
	inPlanePod, inWorkerPod = harness.Place{Node: onPlane.Node, Pod: "far"}, harness.Place{Node: onWorker.Node, Pod: "near"}
	inTrustedPod            = harness.Place{Node: onWorker.Node, Pod: "trusted"}
)

func TestWalls(t *testing.T) {
	t.Run("the built-in network", builtinWalls)
	t.Run("another pod network and a separate etcd", otherWalls)
}

func builtinWalls(t *testing.T) {
	leaver, fragment := harness.NewSSHKey(t), harness.NewSSHKey(t)
	w := upWalled(t, fmt.Sprintf(`cluster: {endpoint: {mode: lb}, network: {ipv6: {pods: "fd00:10:233::/56", services: "fd00:10:96::/112"}}}
roles:
  control-plane: {count: 1}
  lb: {count: 1}
  worker: {count: 1, sshKeys: [%q], userData: {cloudInit: {users: [{name: ops, ssh_authorized_keys: [%q]}]}}}`, leaver, fragment))
	w.start(inWorkerPod, "default", "")
	w.start(inPlanePod, "default", "")
	w.start(inTrustedPod, "cloud", "")
	w.start(harness.Place{Node: onWorker.Node, Pod: "host"}, "default", `"hostNetwork": true,`)
	w.create("/api/v1/namespaces/default/services", `{"metadata": {"name": "near"}, "spec": {"type": "NodePort", "selector": {"app": "near"},
		"ports": [{"name": "a", "port": 1, "targetPort": 9100, "nodePort": 30001}, {"name": "b", "port": 2, "targetPort": 9101, "nodePort": 30002}]}}`)
	w.stage("pods cannot reach the metadata service", walled.metadataIsClosed)
	w.stage("a namespace can be allowed", walled.metadataCanBeAllowed)
	w.stage("Kiln's ports admit only who needs them", walled.ownPortsAreClosed)
	w.stage("only Nodes can send VXLAN", walled.tunnelIsClosed)
	w.stage("SSH keys follow kiln apply", func(w walled) { w.keysFollow(leaver, fragment) })
	w.stage("firewall closes the other ports", walled.firewallDenies)
	w.stage("a control plane joins through it", walled.planeJoins)
	w.stage("all holds without kiln-boot, and after a reboot without the rendezvous", walled.wallsLast)
	w.stage("a worker changes its address", walled.workerMoves)
}

func otherWalls(t *testing.T) {
	w := upWalled(t, `cluster: {network: {plugin: none}, node: {firewall: {default: deny}}, metadataService: {allow: [cloud]}}
roles: {control-plane: {count: 1}, etcd: {count: 3}, worker: {count: 1}}`)
	w.Exec(onWorker.Node, "sh", "-ec", `mkdir -p /etc/cni/net.d; echo "$0" > /etc/cni/net.d/10-other.conflist`, `{"cniVersion": "1.0.0", "name": "other", "plugins": [{"type": "bridge",
		"bridge": "other0", "isDefaultGateway": true, "ipMasq": true, "ipam": {"type": "host-local", "subnet": "172.29.0.0/24"}}]}`)
	w.start(inWorkerPod, "default", "")
	w.start(inTrustedPod, "cloud", "")
	w.stage("only the allowed namespace reaches the metadata service", func(w walled) {
		w.wantFirstRead(inWorkerPod, false)
		w.wantFirstRead(inTrustedPod, true)
		w.WantReach(inWorkerPod, overIPv4(cloudServices), overIPv4(metadataServices))
		w.WantReach(inTrustedPod, overIPv4(metadataServices), nil)
	})
	w.stage("etcd admits control planes and its peers, and Nodes reach each other", func(w walled) {
		first, second := harness.Place{Node: "etcd-1"}, harness.Place{Node: "etcd-2"}
		etcd := w.at(first, 2379, 2380)
		w.WantReach(onPlane, etcd, nil)
		w.WantReach(second, etcd, w.at(onPlane, 10250))
		w.WantReach(onWorker, w.at(onPlane, 10250), etcd)
	})
}

func upWalled(t *testing.T, manifest string) walled {
	p := harness.New(t, "apiVersion: kiln/v1\nname: walls\nimage: {layers: [lb]}\n"+manifest)
	p.Up("--timeout", "3m")
	w := walled{p, t, p.API(), map[string]string{}}
	w.standInForACloud()
	w.create("/api/v1/namespaces", `{"metadata": {"name": "cloud"}}`)
	return w
}

func (w walled) stage(name string, run func(walled)) {
	w.t.Run(name, func(t *testing.T) {
		in := walled{w.For(t), t, w.api, w.settings}
		defer func() {
			if t.Failed() {
				t.Log(in.Try("status").Stdout, in.TryExec(onWorker.Node, "sh", "-c", "for t in inet netdev bridge; do nft list table $t kiln-metadata; done; nft list table inet kiln-firewall").Stdout)
			}
		}()
		run(in)
	})
}

// apply takes pairs of a path and a value, beside those applied before.
func (w walled) apply(pairs ...string) {
	w.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		w.settings[pairs[i]] = pairs[i+1]
	}
	args := []string{"apply", "--timeout", "1m"}
	for path, value := range w.settings {
		args = append(args, "--set", path+"="+value)
	}
	r := w.Try(args...)
	harness.Must(w.t, r.Err)
	w.t.Log(r.Stderr, r.Stdout)
}

func (w walled) create(path, format string, args ...any) {
	w.t.Helper()
	// A namespace takes no pod until it has its service account.
	harness.Eventually(w.t, time.Minute, "an object in "+path, func() error {
		_, err := kube.Create(w.t.Context(), w.api, path, json.RawMessage(fmt.Sprintf(format, args...)))
		return err
	})
}

// start makes a pod that first of all asks for the user-data, and then answers on 9100 and 9101.
func (w walled) start(pod harness.Place, namespace, spec string) {
	const script = "wget -T 3 -O - http://169.254.169.254/ >/dev/shm/reading 2>&1; mv /dev/shm/reading /dev/shm/read; httpd -p 9100 -h /etc; httpd -p 9101 -h /etc; sleep 9999"
	w.create("/api/v1/namespaces/"+namespace+"/pods", `{"metadata": {"name": %q, "labels": {"app": %[1]q}}, "spec": {%s "nodeName": %q, "terminationGracePeriodSeconds": 0,
		"containers": [{"name": "main", "image": %q, "command": ["sh", "-c", %q]}]}}`, pod.Pod, spec, pod.Node, osimage.ProbeRef, script)
}

// address is the IPv4 one that a node or a pod has now.
func (w walled) address(of harness.Place) (address string) {
	w.t.Helper()
	harness.Eventually(w.t, time.Minute, fmt.Sprint("the address of ", of), func() error {
		r := w.TryAt(of, "ip", "-4", "-brief", "address", "show", "eth0")
		if fields := strings.Fields(r.Stdout); r.Err == nil && len(fields) > 2 {
			address, _, _ = strings.Cut(fields[2], "/")
			return nil
		}
		return errors.Join(r.Err, errors.New(r.Stdout))
	})
	return address
}

func (w walled) at(place harness.Place, ports ...int) (targets []string) {
	w.t.Helper()
	address := w.address(place)
	for _, port := range ports {
		targets = append(targets, net.JoinHostPort(address, fmt.Sprint(port)))
	}
	return targets
}
