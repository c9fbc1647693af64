//go:build cluster

package faults

import (
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/need"
)

func TestPartitionHeals(t *testing.T) {
	need.Root(t)
	c := boot(t, threePlanes)
	c.ready()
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

func TestWorkersBootLongBeforeAnyControlPlane(t *testing.T) {
	need.Root(t)
	c := boot(t, example(t, "stacked-ha"), "--hold", strings.Join(planes, ","))
	if *hosted {
		// There is nobody to ask until then.
		time.Sleep(5 * lease)
		c.do(supervisor.Start, planes...)
		c.settle()
		return
	}
	for _, name := range []string{"worker-1", "worker-2"} {
		c.awaitNode(name+" to wait", func(n protocol.NodeStatus) bool { return n.Name == name && n.Phase == protocol.PhaseWaiting })
	}
	// That is many leases, and enough for every backoff to reach its longest.
	c.nobodyInits(5 * lease)
	c.do(supervisor.Start, planes...)
	c.settle()
}

func TestWorkerComesAfterEveryTokenHasGone(t *testing.T) {
	need.Root(t)
	c := boot(t, threePlanes, "--hold", "worker-1")
	c.ready()
	time.Sleep(2 * lease)
	if tokens := c.Tokens(); len(tokens) > 0 {
		t.Fatalf("tokens are left: %v", tokens)
	}
	// Its user-data was rendered before the cluster existed.
	c.do(supervisor.Start, "worker-1")
	c.settle()
}

func TestEveryNodeLosesPower(t *testing.T) {
	need.Root(t)
	c := boot(t, threePlanes)
	c.ready()
	kept := c.mark()
	c.do(supervisor.Reboot, c.Lab().Names()...)
	c.settle()
	kept()
}
