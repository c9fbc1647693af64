//go:build cluster

package faults

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

// These faults come after the cluster has formed, so they share a lab. Each but the last leaves it whole.
func TestAFormedCluster(t *testing.T) {
	need.Root(t)
	c := boot(t, threePlanes, "--hold", "worker-1")
	c.ready()
	then := func(name string, fault func(cluster)) {
		if !t.Run(name, func(t *testing.T) { fault(c.in(t)) }) {
			t.FailNow()
		}
	}
	then("a worker comes after every token has gone", workerComesLate)
	then("a partition heals", partitionHeals)
	then("the quorum is lost for good", quorumIsLostForGood)
}

func workerComesLate(c cluster) {
	time.Sleep(2 * lease)
	if tokens := c.Tokens(); len(tokens) > 0 {
		c.t.Fatalf("tokens are left: %v", tokens)
	}
	// Its user-data was rendered before the cluster existed.
	c.do(supervisor.Start, "worker-1")
	c.settle()
}

func partitionHeals(c cluster) {
	founder := c.Status().Founder
	c.do(supervisor.Partition, founder, "worker-1")
	c.awaitGone(founder)
	c.awaitGone("worker-1")
	kept := c.mark()
	c.nobodyInits(lease)
	c.do(supervisor.Partition)
	c.settle()
	kept()
}

func quorumIsLostForGood(c cluster) {
	t := c.t
	c.do(supervisor.Stop, planes[0], planes[1])
	if *hosted {
		// The rendezvous has lost its quorum too. Fresh machines must not make up for it.
		for _, name := range planes[:2] {
			harness.Must(t, os.RemoveAll(filepath.Join(c.Lab().Home(name), "state")))
		}
		c.do(supervisor.Start, planes[0], planes[1])
		if r := c.Try("up", "--timeout", "25s"); r.Code != 1 || !strings.Contains(r.Stderr, "kiln restore") {
			t.Errorf("kiln up does not say that a restore is needed: %v", r.Err)
		}
		for _, name := range planes[:2] {
			if files := c.Exec(name, "find", protocol.HostDir, "-type", "f"); files != "" {
				t.Errorf("%s got keys:\n%s", name, files)
			}
		}
		return
	}
	c.await("the loss of quorum", func(s protocol.Status) bool { return s.Health == protocol.HealthQuorumLost })
	c.Run("node", "revoke", planes[0], "--yes")
	newcomer := c.replace()
	c.awaitNode(newcomer+" to wait", func(n protocol.NodeStatus) bool { return n.Name == newcomer && n.Phase == protocol.PhaseWaiting })
	c.nobodyInits(lease)

	// Not even with no control plane left.
	c.do(supervisor.Stop, planes[2])
	c.nobodyInits(2 * lease)
	c.awaitNode("the worker to miss the API", func(n protocol.NodeStatus) bool {
		return n.Name == "worker-1" && !n.Ready && strings.Contains(n.Detail, "cannot reach an API server")
	})
	if status := c.Try("status").Stdout; !strings.Contains(status, "restore") {
		t.Errorf("kiln status does not say that a restore is needed:\n%s", status)
	}
	if files := c.Exec(newcomer, "find", "/etc/kubernetes", "/var/lib", "-path", "/etc/kubernetes/*.yaml", "-o", "-path", "/var/lib/etcd/member"); files != "" {
		t.Errorf("%s began a cluster:\n%s", newcomer, files)
	}
}
