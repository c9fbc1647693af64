package rollout

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
)

// Disruption is what a step does to a machine.
type Disruption int

// The disruptions.
const (
	// Restart takes some of its programs down for a moment.
	Restart Disruption = iota
	// Reboot takes all down, and its pods must go elsewhere.
	Reboot
	// Remove takes it away for good.
	Remove
)

// Gate answers whether a machine may go down. It goes by heartbeats, which lag
// behind a power cut, so a node also probes the others itself before it acts.
type Gate struct{ core *Core }

// Obstacles says why n may not go down now, or nothing. For a Restart or a
// Reboot, a nil n stands for whichever control plane or etcd machine is next.
func (g *Gate) Obstacles(n *membership.Node, d Disruption) string {
	switch {
	case d == Remove:
		return g.indispensable(n)
	case n != nil && (!n.HoldsKeys() || n.Outsider()):
		if d == Reboot && !g.core.Roster.Serving() {
			return "no API server is ready"
		}
		return ""
	}
	var all []string
	begun := n != nil && g.Disrupted(n)
	for _, other := range g.core.Roster.Infra() {
		if why := g.unfit(other, d, begun); why != "" && (other != n || g.core.Election.Holds(n)) {
			all = append(all, other.Name+" "+why)
		}
	}
	return strings.Join(all, ", ")
}

// unfit says why a control plane or etcd machine cannot stand in for another, which may have begun to go down.
func (g *Gate) unfit(n *membership.Node, d Disruption, begun bool) string {
	switch {
	case !n.HoldsKeys():
	// At the end of its drain a removal waits for the one that has begun, which must not wait for it in turn.
	case n.Leaving != nil && (!begun || !n.Live() || !n.RemovalAt(protocol.RemovalDrain)):
		return "is being removed"
	case g.core.Election.Holds(n), g.core.Election.HalfJoined(n):
		return "has yet to finish its join (if it cannot, run kiln node remove " + n.Name + ")"
	case n.Outsider():
	case !n.Live():
		return "is silent (bring it back, or run kiln node remove " + n.Name + ")"
	case g.Disrupted(n):
		return "is being restarted"
	case d == Reboot && n.SeatDown:
		return "has no working member of the rendezvous"
	case n.Member && !n.EtcdReady:
		return "has no healthy etcd"
	case n.ControlPlane() && !n.Serving:
		return "has no ready API server"
	// New settings may be what its Node lacks, and an etcd member's join may be waiting for this very upgrade.
	case d == Reboot && !n.Unjoined() && n.Phase != protocol.PhaseReady:
		return "is not ready"
	}
	return ""
}

// indispensable asks only for a quorum and an API server, since removals are how a cluster gets rid of what is unfit.
func (g *Gate) indispensable(n *membership.Node) string {
	planes, serving, working := 0, 0, n.Serves() || n.Member && n.EtcdReady && n.Live()
	for _, other := range g.core.Roster.Infra() {
		switch {
		case other == n, !other.HoldsKeys():
		case other.Leaving != nil && n.HoldsKeys():
			return other.Name + " is being removed, and control planes and etcd machines go one at a time; wait for that"
		case working && !other.Silent && g.Disrupted(other):
			return other.Name + " is being restarted, and control planes and etcd machines go one at a time; wait for that"
		case other.ControlPlane():
			if planes++; other.Serving && !other.Silent {
				serving++
			}
		}
	}
	alive, all := g.Voters()
	left, votes := alive, g.core.Roster.Votes(n)
	if !n.Silent {
		left--
	}
	switch {
	case planes == 0, votes && all == 1:
		return n.Name + " is the cluster's last control plane or etcd member; to end the cluster, run kiln node remove --all"
	case 2*alive <= all:
		return fmt.Sprintf("only %d of etcd's %d members are alive, and without a quorum nothing can be removed; bring the others back, or run kiln restore", alive, all)
	case votes && 2*left <= all-1:
		return fmt.Sprintf("without %s, %d of etcd's %d members would be alive, which is no quorum; first bring back or remove those that are silent", n.Name, left, all-1)
	case serving == 0:
		return "no other API server is ready to remove " + n.Name + " with; kiln status says why"
	}
	return ""
}

// Disrupted reports whether n is a control plane or etcd machine that some operation may have down.
func (g *Gate) Disrupted(n *membership.Node) bool {
	return n.HoldsKeys() && slices.ContainsFunc(g.core.planners, func(p Planner) bool { return p.Disrupts(n) })
}

// Voters counts etcd's members, with those that are revoked and that etcd still counts.
func (g *Gate) Voters() (alive, all int) {
	for _, n := range g.core.Roster.InfraWhere(g.core.Roster.Votes) {
		if all++; !n.Silent {
			alive++
		}
	}
	return alive, all + g.core.Tasks.revokedVoters()
}

// QuorumLost reports whether etcd cannot work until members come back.
func (g *Gate) QuorumLost() bool {
	alive, all := g.Voters()
	return !g.core.Roster.Serving() && 2*alive <= all
}
