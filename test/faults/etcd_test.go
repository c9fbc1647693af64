//go:build cluster

package faults

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

// killJoiner forms a cluster of one, and kills the second control plane when
// etcd first lists it as a learner, or as a voter. missed says whether that was too late.
func killJoiner(t *testing.T, learner bool, missed func(cluster) bool) (c cluster, joiner member, kept func()) {
	c = project(t, threePlanes)
	for range tries {
		c.boot("--hold", planes[1], "--hold", planes[2])
		c.foundAlone()
		c.ready()
		kept = c.mark()
		c.do(supervisor.Start, planes[1])
		c.awaitNode("the join", func(n protocol.NodeStatus) bool { return n.Name == planes[1] && n.Phase == protocol.PhaseJoining })
		// The list's columns are ID, status, name, peer URL, client URL and whether it is a learner.
		node, _ := c.Lab().Node(planes[1])
		row := "//" + node.Address.String() + ":2380,"
		if !learner {
			row += ".*false$"
		}
		found := c.Exec(planes[0], "timeout", "300", "sh", "-c", `until `+etcdctl+`member list | grep "$0"; do sleep 0.02; done`, row)
		c.do(supervisor.Stop, planes[1])
		if !missed(c) {
			id, err := strconv.ParseUint(strings.Split(found, ",")[0], 16, 64)
			harness.Must(t, err)
			return c, member{ID: id, Name: planes[1]}, kept
		}
		t.Log("the moment had passed, so the lab starts over")
		c.Down()
	}
	t.Fatalf("missed the moment %d times", tries)
	return c, joiner, nil
}

// promoted is true too when etcd does not answer, having lost the second of two voters.
func promoted(c cluster) bool {
	time.Sleep(time.Second)
	return !strings.Contains(c.TryExec(planes[0], "sh", "-c", etcdctl+"member list").Stdout, ", true\n")
}

func TestLearnerDiesAndComesBack(t *testing.T) {
	need.Root(t)
	c, _, kept := killJoiner(t, true, promoted)
	c.do(supervisor.Start, planes[1], planes[2])
	c.settle()
	kept()
}

func TestLearnerDiesForGood(t *testing.T) {
	need.Root(t)
	c, _, kept := killJoiner(t, true, promoted)
	// etcd allows one learner, so the dead one stands in this one's way.
	c.do(supervisor.Start, planes[2])
	c.awaitGone(planes[1])
	c.replace()
	c.settle()
	kept()
}

// With two voters, wiping the second would cost the cluster its quorum for good.
func TestRetryKeepsAVoter(t *testing.T) {
	need.Root(t)
	c, voter, kept := killJoiner(t, false, func(c cluster) bool {
		return slices.ContainsFunc(c.Status().Nodes, func(n protocol.NodeStatus) bool { return n.Name == planes[1] && n.Step == protocol.StepRun })
	})
	c.awaitGone(planes[1])
	c.do(supervisor.Start, planes[1], planes[2])
	c.settle()
	kept()
	if members := c.members(planes[0]); !slices.Contains(members, voter) {
		t.Errorf("%+v is no longer among %+v", voter, members)
	}
}

func TestQuorumLostForGood(t *testing.T) {
	need.Root(t)
	c := boot(t, threePlanes)
	c.ready()
	c.do(supervisor.Stop, planes[0], planes[1])
	if *hosted {
		// The rendezvous has lost its quorum too. Fresh machines must not make up for it.
		for _, name := range planes[:2] {
			harness.Must(t, os.RemoveAll(filepath.Join(c.Lab().Home(name), "state")))
		}
		c.do(supervisor.Start, planes[0], planes[1])
		if r := c.Try("up", "--timeout", "40s"); r.Code != 1 || !strings.Contains(r.Stderr, "kiln restore") {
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
