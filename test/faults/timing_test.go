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

func TestWorkersBootLongBeforeAnyControlPlane(t *testing.T) {
	need.Root(t)
	c := boot(t, example(t, "stacked-ha"), "--hold", strings.Join(planes, ","))
	if *hosted {
		// There is nobody to ask until then.
		time.Sleep(3 * lease)
		c.do(supervisor.Start, planes...)
		c.settle()
		return
	}
	for _, name := range []string{"worker-1", "worker-2"} {
		c.awaitNode(name+" to wait", func(n protocol.NodeStatus) bool { return n.Name == name && n.Phase == protocol.PhaseWaiting })
	}
	// That is many leases, and enough for every backoff to reach its longest.
	c.nobodyInits(3 * lease)
	c.do(supervisor.Start, planes...)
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
