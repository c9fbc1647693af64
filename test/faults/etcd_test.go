//go:build cluster

package faults

import (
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
