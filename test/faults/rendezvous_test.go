//go:build cluster

package faults

import (
	"testing"
	"time"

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
	start := c.stopMembers(1, 2, 3)
	time.Sleep(lease * 3 / 2)
	start()
}

func TestRendezvousDiesDuringInitAndJoins(t *testing.T) {
	need.Root(t)
	c := boot(t, threePlanes)
	if winner := c.awaitWinner("kubelet-start"); winner.Step != protocol.StepInit {
		t.Fatalf("the init is over: %+v", winner)
	}
	c.outage()
	first := c.awaitJoin("")
	c.outage()
	c.awaitJoin(first)
	c.stopMembers(1, 2, 3)()
	c.settle()
}

// Each member is lost in turn, since any of them may be the one that decides.
func TestRendezvousLosesAMember(t *testing.T) {
	need.Root(t)
	flags := []string{"--rendezvous", "3"}
	if *hosted {
		flags = nil
	}
	c := boot(t, threePlanes, flags...)
	c.awaitWinner("kubelet-start")
	start := c.stopMembers(1)
	c.awaitFounder()
	start()
	first := c.awaitJoin("")
	start = c.stopMembers(2)
	c.awaitJoin(first)
	start()
	// A hosted member is its machine's way to the rendezvous, and so comes back.
	if start = c.stopMembers(3); *hosted {
		time.Sleep(lease)
		start()
	}
	c.settle()
}
