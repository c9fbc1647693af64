//go:build cluster

package faults

import (
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/need"
)

// awaitJoin returns a control plane other than the one named whose kubeadm join has begun.
func (c cluster) awaitJoin(not string) string {
	c.t.Helper()
	return c.awaitNode("a control plane to join", func(n protocol.NodeStatus) bool {
		return n.Role == "control-plane" && n.Name != not && n.Step == protocol.StepJoin && n.Phase == protocol.PhaseJoining && n.Detail == "kubelet-start"
	}).Name
}

// outage outlasts a lease.
func (c cluster) outage() {
	c.t.Helper()
	c.do(supervisor.Stop, "rendezvous")
	time.Sleep(lease * 3 / 2)
	c.do(supervisor.Start, "rendezvous")
}

func TestRendezvousDiesDuringInit(t *testing.T) {
	need.Root(t)
	c := boot(t, threePlanes)
	if winner := c.awaitWinner("kubelet-start"); winner.Step != protocol.StepInit {
		t.Fatalf("the init is over: %+v", winner)
	}
	c.outage()
	c.settle()
}

func TestRendezvousDiesDuringJoins(t *testing.T) {
	need.Root(t)
	c := boot(t, threePlanes)
	first := c.awaitJoin("")
	c.outage()
	c.awaitJoin(first)
	c.do(supervisor.Reboot, "rendezvous")
	c.settle()
}

// Each member is lost in turn, since any of them may be the one that decides.
func TestRendezvousLosesAMember(t *testing.T) {
	need.Root(t)
	c := boot(t, threePlanes, "--rendezvous", "3")
	c.awaitWinner("kubelet-start")
	c.do(supervisor.Stop, "rendezvous-1")
	c.awaitFounder()
	c.do(supervisor.Start, "rendezvous-1")
	first := c.awaitJoin("")
	c.do(supervisor.Stop, "rendezvous-2")
	c.awaitJoin(first)
	c.do(supervisor.Start, "rendezvous-2")
	c.do(supervisor.Stop, "rendezvous-3")
	c.settle()
}
