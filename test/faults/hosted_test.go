//go:build cluster

package faults

import (
	"encoding/json"
	"flag"
	"slices"
	"testing"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

var hosted = flag.Bool("hosted", false, "have the control planes host the rendezvous")

// project is the manifest's, in the mode that is being tested.
func project(t *testing.T, manifest string) cluster {
	t.Helper()
	if *hosted {
		m := must.Get(manifests.Parse("cluster.yaml", []byte(manifest), nil))
		m.Image.Layers, m.Rendezvous.Hosted = append(m.Image.Layers, manifests.RendezvousLayer), true
		manifest = string(must.Get(json.Marshal(m)))
	}
	return cluster{harness.New(t, manifest), t, map[string]bool{}}
}

// foundAlone lets the first control plane form the cluster while the others are held.
func (c cluster) foundAlone() {
	c.t.Helper()
	if *hosted {
		c.Run("up", "--no-wait", "--set", "roles.control-plane.count=1")
		harness.Eventually(c.t, patience, "places for the others", func() error { return c.Try("apply", "--yes").Err })
	}
}

// signalMembers sends a signal to the rendezvous on control planes. systemd starts one that is killed again.
func (c cluster) signalMembers(signal string, names ...string) {
	c.t.Helper()
	for _, name := range names {
		c.Exec(name, "systemctl", "kill", "--signal", signal, "kiln-rendezvous")
	}
}

// stopMembers takes members of the rendezvous away, by their numbers, until the function that it returns is called.
func (c cluster) stopMembers(numbers ...int) (start func()) {
	c.t.Helper()
	var names []string
	for _, number := range numbers {
		if members := c.Lab().Rendezvous; *hosted {
			names = append(names, planes[number-1])
			c.frozen[c.Lab().URLs()[number-1]] = true
		} else if number <= len(members) {
			names = append(names, members[number-1].Name)
		}
	}
	if *hosted {
		c.signalMembers("STOP", names...)
		return func() {
			c.signalMembers("KILL", names...)
			clear(c.frozen)
		}
	}
	c.do(supervisor.Stop, names...)
	return func() { c.do(supervisor.Start, names...) }
}

// wantMembers is settle's verdict on a hosted rendezvous: each control plane that is on has a member that votes.
func (c cluster) wantMembers(on []string) {
	c.t.Helper()
	c.await("a member on each control plane", func(s protocol.Status) bool {
		return !slices.ContainsFunc(c.Lab().Nodes, func(n lab.Node) bool {
			return n.Door.IsValid() && slices.Contains(on, n.Name) && !slices.ContainsFunc(s.Hosting.Members, func(m protocol.MemberStatus) bool {
				return m.Name == n.Name && m.Up && !m.Learner
			})
		})
	})
}
