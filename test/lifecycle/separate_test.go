//go:build cluster

package lifecycle

import (
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

// The controller manager restarts at each renewal, and must find a Node dead between two.
const separate = `cluster: {certificateLife: 2m, controllerManager: {args: {node-monitor-grace-period: 25s}}}
roles: {control-plane: {count: 1}, etcd: {count: 3}, worker: {count: 1, forgetAfter: 30s}}
`

func TestSeparateEtcd(t *testing.T) {
	const plane, worker = "control-plane-1", "worker-1"
	members := []string{"etcd-1", "etcd-2", "etcd-3"}
	c := up(t, separate, "--hold", plane, "--no-wait")

	var began, workerOff time.Time
	if !c.stage("a machine lost before the init is replaced, at another address", func(c cluster) {
		c.awaitReady(members...)
		began = time.Now()
		c.destroy(members[2])
		c.says("not known to be wiped", "node", "remove", members[2], "--yes", "--timeout", patience.String())
		members[2] = strings.TrimSpace(c.Run("lab", "add", "--role", "etcd", "--no-wait"))
		c.Run("lab", "start", plane)
		c.awaitReady(append(members, plane, worker)...)
		c.wantMembers(plane, members[2], members...)
	}) {
		return
	}
	c.stage("a dead etcd machine is replaced, at its address", func(c cluster) {
		c.Run("lab", "stop", worker)
		workerOff = time.Now()
		c.destroy("etcd-2")
		c.awaitNode("etcd-2", "is silent", silent)
		c.refuses(1, "no quorum", "node", "remove", "etcd-1", "--yes")
		c.says("not known to be wiped", "node", "remove", "etcd-2", "--yes", "--timeout", patience.String())
		c.wantMembers(plane, "etcd-1", "etcd-1", members[2])
		c.Run("node", "approve", "etcd-2")
		c.Run("lab", "start", "etcd-2")
		c.awaitReady("etcd-2")
		c.wantMembers(plane, "etcd-2", members...)
	})
	c.stage("a worker that is gone is forgotten", func(c cluster) {
		c.awaitNode(worker, "is forgotten", func(n protocol.NodeStatus) bool { return n.Name == "" })
		c.awaitGone(nodes + worker)
	})
	c.stage("a member outlives its certificate", func(c cluster) {
		time.Sleep(time.Until(began.Add(life)))
		for _, name := range members {
			c.awaitNode(name, "has only certificates that last minutes", short)
		}
		// Only the certificate that it serves proves that etcd has taken up a renewal.
		node, _ := c.Lab().Node("etcd-1")
		served, err := pki.ParseCertificate(c.Exec(plane, "sh", "-c", "openssl s_client -connect "+node.Address.String()+":2379 </dev/null | openssl x509"))
		harness.Must(c.t, err)
		if left := time.Until(served.NotAfter); left <= 0 || left > life {
			c.t.Errorf("etcd-1 serves a certificate that ends in %s", left)
		}
	})
	if !c.stage("backup", backUp) {
		return
	}
	c.stage("restore, with a worker that is not in the backup and whose certificates have ended", func(c cluster) {
		c.destroy(append(members, plane)...)
		time.Sleep(time.Until(workerOff.Add(life)))
		restore(c, "", append(members, plane, worker)...)
		c.wantMembers(plane, "etcd-1", members...)
	})
	c.stage("a live etcd machine is removed", func(c cluster) {
		c.says("wiped and powered off", "node", "remove", "etcd-1", "--yes", "--timeout", patience.String())
		c.wantWiped("etcd-1")
		c.wantMembers(plane, "etcd-2", members[1:]...)
	})
}
