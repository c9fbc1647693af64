//go:build cluster

package lifecycle

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/node/podnet"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

func silent(n protocol.NodeStatus) bool { return n.Silent }

func TestOneControlPlane(t *testing.T) {
	const plane = "control-plane-1"
	c := up(t, shortLived+"roles: {control-plane: {count: 1}, worker: {count: 1}}\n")
	c.Env = []string{"KILN_BACKUP_PASSPHRASE=a passphrase for a test"}
	founder := named(c.Status(), plane)

	c.stage("certificates renew without the rendezvous", func(c cluster) {
		c.create(pods, sleeper("guarded"))
		c.create("/apis/policy/v1/namespaces/default/poddisruptionbudgets", `{"metadata": {"name": "guarded"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}}`)
		renewWithoutRendezvous(c, plane, "worker-1")
	})
	c.stage("a budget holds a removal, and force does not", removeWorker)
	c.stage("backups on a schedule", backUpOnSchedule)
	backedUp := c.stage("backup", func(c cluster) {
		c.awaitReady("worker-1")
		backUp(c)
	})
	if backedUp {
		c.stage("only the rendezvous is restored", func(c cluster) { restoreRendezvous(c, plane, "worker-1") })
	}
	c.stage("the cluster outlives its certificates twice", func(c cluster) {
		outliveTwice(c, founder, "worker-1")
		if attempts := c.Exec(founder.Name, "sh", "-c", "ls /var/log/pods/kube-system_kube-apiserver*/kube-apiserver"); strings.TrimSpace(attempts) != "0.log" {
			c.t.Errorf("the API server has restarted: %s", attempts)
		}
	})
	if backedUp {
		c.stage("restore", func(c cluster) {
			c.destroy(plane)
			restore(c, "", plane)
		})
	}
	c.stage("the whole cluster is wiped", func(c cluster) { wipeAll(c, plane, "worker-1") })
}

func TestThreeControlPlanes(t *testing.T) {
	c := up(t, "roles: {control-plane: {count: 3}, worker: {count: 1}}\n")
	planes, status := []string{"control-plane-1", "control-plane-2", "control-plane-3"}, c.Status()
	founder := named(status, status.Founder)
	others := slices.DeleteFunc(slices.Clone(planes), func(name string) bool { return name == founder.Name })
	dead, alive := others[0], others[1]

	c.stage("a dead control plane is removed, and the quorum kept", func(c cluster) {
		c.Run("lab", "stop", dead)
		c.awaitNode(dead, "is silent", silent)
		c.refuses(1, "no quorum", "node", "remove", alive, "--yes")
		c.says("not known to be wiped", "node", "remove", dead, "--yes", "--timeout", patience.String())
		c.wantMembers(founder.Name, founder.Name, founder.Name, alive)
		c.awaitGone(nodes + dead)
	})
	c.stage("a live control plane is removed and replaced, and the dead one wipes itself", func(c cluster) {
		// The API server may still be getting over the loss of an etcd member.
		c.awaitNode(founder.Name, "serves", func(n protocol.NodeStatus) bool { return n.Serving })
		c.says("wiped and powered off", "node", "remove", alive, "--yes", "--timeout", patience.String())
		c.wantWiped(alive)
		c.wantMembers(founder.Name, founder.Name, founder.Name)
		c.refuses(1, "last control plane", "node", "remove", founder.Name, "--yes")
		c.Run("node", "approve", alive)
		c.Run("lab", "start", alive, dead)
		c.wantWiped(dead)
		c.awaitReady(alive)
		c.wantMembers(founder.Name, founder.Name, founder.Name, alive)
		c.awaitGone(nodes + dead)
	})
	if !c.stage("backup", backUp) {
		return
	}
	var late string
	c.stage("a worker joins after the backup", func(c cluster) {
		late = strings.TrimSpace(c.Run("lab", "add", "--role", "worker"))
		c.runsPodsOn(late, "late")
		c.t.Log(c.Exec(late, "grep", "subnet", podnet.ConfigPath))
	})
	restored := c.stage("restore", func(c cluster) {
		c.destroy(founder.Name, dead)
		restore(c, alive, founder.Name, dead)
		c.wantMembers(dead, dead, founder.Name, dead)
		c.awaitGone(nodes + alive)
	})
	if !restored {
		return
	}
	c.stage("the worker that is not in the backup comes back, without a reboot", func(c cluster) {
		c.awaitReady(late)
		c.awaitGone(pods + "/late")
		c.runsPodsOn(late, "later")
		c.t.Log(c.Exec(late, "grep", "subnet", podnet.ConfigPath))
	})
	c.stage("a control plane of the old cluster halts", func(c cluster) {
		c.Run("lab", "start", alive)
		c.await(alive+" has halted", func() error {
			if !strings.Contains(c.Run("lab", "console", alive), "halted: ") {
				return errors.New("its console does not say so")
			}
			return nil
		})
		if running := c.Exec(alive, "sh", "-c", "cat /proc/[0-9]*/comm; true"); strings.Contains(running, "kube") || strings.Contains(running, "etcd") {
			c.t.Errorf("it runs:\n%s", running)
		}
		_, err := os.Stat(c.disk(alive, "var/lib/etcd/member"))
		harness.Must(c.t, err)
	})
}

func removeWorker(c cluster) {
	const name = "worker-1"
	old := named(c.Status(), name)
	c.awaitText(pods+"/guarded", `"phase":"Running"`)
	c.says("evict its pods", "node", "remove", name, "--dry-run")
	c.refuses(2, "add --yes", "node", "remove", name)
	c.refuses(1, "not done after", "node", "remove", name, "--yes", "--timeout", "1s")
	heldByBudget := func(n protocol.NodeStatus) bool {
		return strings.Contains(n.Removal, "default/guarded may not be evicted")
	}
	c.awaitNode(name, "is held by the budget", heldByBudget)
	c.awaitText(nodes+name, `"unschedulable":true`)
	c.says("stays", "node", "remove", name, "--cancel", "--timeout", "30s")
	c.wantCordoned(name, false)

	// A cordon that was there before the removal is the operator's.
	c.cordon(name, true)
	c.refuses(1, "not done after", "node", "remove", name, "--yes", "--timeout", "1s")
	c.awaitNode(name, "is held by the budget again", heldByBudget)
	c.says("stays", "node", "remove", name, "--cancel", "--timeout", "30s")
	c.wantCordoned(name, true)

	c.says("wiped and powered off", "node", "remove", name, "--force", "--yes", "--timeout", patience.String())
	c.wantWiped(name)
	c.awaitGone(nodes + name)
	c.says("is removed", "node", "remove", name)

	// A wiped machine is a fresh one. It joins while the next stages run.
	c.Run("lab", "start", name)
	c.awaitNode(name, "is another machine at the same address", func(n protocol.NodeStatus) bool { return n.Key != old.Key && n.Address == old.Address })
}

func wipeAll(c cluster, names ...string) {
	c.says("is removed", "node", "remove", "--all", "--yes", "--timeout", patience.String())
	for _, name := range names {
		c.wantWiped(name)
	}
	c.says("wiped, 0 of", "status")
}
