//go:build cluster

package faults

import (
	"slices"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/need"
)

// initPhases begin with the grant of the lease. The others are kubeadm's.
var initPhases = []string{
	"granted", "preflight", "certs", "kubeconfig", "etcd", "control-plane", "kubelet-start", "wait-control-plane",
	"upload-config", "mark-control-plane", "bootstrap-token", "addons",
}

// awaitWinner returns once the holder of the init lease has come as far as a phase,
// or has committed. What was last heard from the boots in dead is no news.
func (c cluster) awaitWinner(phase string, dead ...string) protocol.NodeStatus {
	c.t.Helper()
	return c.awaitNode("an init to reach "+phase, func(n protocol.NodeStatus) bool {
		reached := 0
		if n.Phase == protocol.PhaseInit {
			if n.Detail == "kubelet-check" || n.Detail == "control-plane-check" {
				n.Detail = "wait-control-plane"
			}
			reached = max(slices.Index(initPhases, n.Detail), 0)
		}
		return n.Role == "control-plane" && !slices.Contains(dead, n.BootID) &&
			(n.Step == protocol.StepRun || n.Step == protocol.StepInit && reached >= slices.Index(initPhases, phase))
	})
}

// strike does something to the winner at a phase. It reports false if the commit came first.
func (c cluster) strike(verb supervisor.Verb, phase string, dead ...string) (protocol.NodeStatus, bool) {
	c.t.Helper()
	winner := c.awaitWinner(phase, dead...)
	c.do(verb, winner.Name)
	c.t.Logf("%s was at %s %s", winner.Name, winner.Phase, winner.Detail)
	time.Sleep(time.Second) // A commit may be on its way.
	return winner, c.await("an answer", func(protocol.Status) bool { return true }).Founder == ""
}

// killEachWinner kills one winner after another, each a phase later, in one
// lab. after is told the boot that was killed, and the earlier ones.
func killEachWinner(c cluster, after func(c cluster, killed []protocol.NodeStatus)) (killed []protocol.NodeStatus) {
	var dead []string
	for _, phase := range initPhases {
		ok := c.t.Run(phase, func(t *testing.T) {
			c := c.in(t)
			for range tries {
				if winner, inTime := c.strike(supervisor.Stop, phase, dead...); inTime {
					dead, killed = append(dead, winner.BootID), append(killed, winner)
					after(c, killed)
					return
				}
				t.Log("the commit came first, so the lab starts over")
				c.Down()
				c.boot()
				killed = nil
			}
			t.Fatalf("missed the phase %d times", tries)
		})
		if !ok {
			c.t.FailNow()
		}
	}
	return killed
}

func TestWinnerDiesAndComesBack(t *testing.T) {
	need.Root(t)
	c := boot(t, threePlanes)
	killEachWinner(c, func(c cluster, killed []protocol.NodeStatus) { c.do(supervisor.Start, killed[len(killed)-1].Name) })
	c.settle()
}

func TestWinnerDiesForGood(t *testing.T) {
	need.Root(t)
	if *hosted {
		// The rendezvous survives one death at a time, so each needs a lab. Its loss is the same at any phase.
		c := boot(t, threePlanes)
		winner, inTime := c.strike(supervisor.Stop, "wait-control-plane")
		if founder := c.awaitFounder(); !inTime || founder == winner.Name {
			t.Fatalf("%s committed all the same", founder)
		}
		c.awaitGone(winner.Name)
		c.replace()
		c.settle()
		return
	}
	c := boot(t, threePlanes)
	// A place is free once its holder is silent, so each is filled one death later.
	killed := killEachWinner(c, func(c cluster, killed []protocol.NodeStatus) {
		if len(killed) > 1 {
			c.awaitGone(killed[len(killed)-2].Name)
			c.replace()
		}
	})
	c.awaitFounder()
	if len(killed) > 0 {
		c.awaitGone(killed[len(killed)-1].Name)
		c.replace()
	}
	c.settle()
}

func TestWinnerDiesJustAfterItsCommit(t *testing.T) {
	need.Root(t)
	c := boot(t, threePlanes)
	founder := c.awaitFounder()
	c.do(supervisor.Stop, founder)
	killed := time.Now()
	c.awaitGone(founder)
	c.nobodyInits(2 * lease)
	c.do(supervisor.Start, founder)
	c.settle()
	if born := c.born(); c.Status().Founder != founder || born.After(killed) {
		t.Errorf("the cluster dates from %s, and %s was killed at %s", born, founder, killed)
	}
}

func TestWinnerIsFrozenPastItsLease(t *testing.T) {
	outlast(t, supervisor.Pause, func(c cluster, name string) { c.do(supervisor.Resume, name) })
}

func TestWinnerIsPartitioned(t *testing.T) {
	outlast(t, supervisor.Partition, func(c cluster, _ string) { c.do(supervisor.Partition) })
}

// outlast keeps the winner away until another has committed.
func outlast(t *testing.T, away supervisor.Verb, back func(cluster, string)) {
	need.Root(t)
	c := boot(t, threePlanes)
	// If the winner led a hosted rendezvous, the first answer may come only after another's commit.
	winner, _ := c.strike(away, "wait-control-plane")
	if founder := c.awaitFounder(); founder == winner.Name {
		t.Fatalf("%s committed all the same", founder)
	}
	kept := c.mark()
	back(c, winner.Name)
	c.settle()
	kept()
}

// nobodyInits watches for a while.
func (c cluster) nobodyInits(span time.Duration) {
	c.t.Helper()
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(time.Second) {
		for _, n := range c.Status().Nodes {
			if n.Step == protocol.StepInit || n.Phase == protocol.PhaseInit && !n.Silent {
				c.t.Fatalf("a second init: %+v", n)
			}
		}
	}
}
