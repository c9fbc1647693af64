// Package health is the one judge of whether a cluster and its machines are well.
// kiln status, the page, the metrics and kiln check only present what it finds.
package health

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/election"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/revocation"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout/apply"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout/upgrade"
)

// Model reads the state machine, and changes nothing in it.
type Model struct {
	Roster    *membership.Roster
	Admission *admission.Admission
	Election  *election.Election
	Core      *rollout.Core
	Apply     *apply.Planner
	Upgrade   *upgrade.Planner

	Revocation *revocation.Registry
}

// Judge completes a status whose nodes JudgeNode has seen.
func (m Model) Judge(s *protocol.Status) {
	var why protocol.Problem
	switch s.Health, why = m.condition(); {
	case s.Health == protocol.HealthRunning:
	case why.Remedy == "":
		s.Advice, s.Pending = why.Message, []string{why.Message}
	default:
		why.Kind = protocol.ProblemCluster
		s.Advice, s.Problems = advice(why), []protocol.Problem{why}
	}
	s.Problems = slices.Concat(s.Problems, m.mistakes(), m.otherCA(), stoppedRollouts(*s), mixedImages(*s), hosting(s.Hosting))
	s.Pending = append(s.Pending, pending(*s)...)
	s.Well = len(s.Pending) == 0 && !slices.ContainsFunc(s.Problems, isFault)
	for _, n := range s.Nodes {
		if s.Well = s.Well && !slices.ContainsFunc(n.Problems, isFault); n.Ready {
			s.Ready++
		}
	}
	abridge(s.Nodes)
}

func isFault(p protocol.Problem) bool { return !p.Notice }

func advice(p protocol.Problem) string {
	if p.Remedy == "" {
		return p.Message
	}
	return p.Message + ": " + p.Remedy
}

// pending passes over what may last in a sound cluster: machines that are not admitted, and an upgrade that has ended early.
func pending(s protocol.Status) (lines []string) {
	add := func(waits bool, format string, args ...any) {
		if waits {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
	}
	add(len(s.Nodes) < s.Expected, "%d of %d machines have enrolled", len(s.Nodes), s.Expected)
	add(len(s.Addons.Names) > 0 && !s.Addons.Applied && !s.Change.Frozen, "the add-ons are not all applied")
	add(s.Change.Stopped == "" && s.Change.Behind > 0, "kiln apply is under way")
	add(s.Rollout.UnderWay(), "an upgrade is under way")
	var leaving, rebooting, unready, onTrial []string
	for _, n := range s.Nodes {
		switch {
		case n.Removal != "":
			leaving = append(leaving, n.Name)
		case n.Reboot != "":
			rebooting = append(rebooting, n.Name)
		case !n.Ready && !slices.ContainsFunc(n.Problems, isFault):
			unready = append(unready, n.Name)
		case n.Slots.OnTrial:
			onTrial = append(onTrial, n.Name)
		}
	}
	add(leaving != nil, "being removed: %s", protocol.SomeOf(leaving))
	add(rebooting != nil, "being rebooted: %s", protocol.SomeOf(rebooting))
	add(unready != nil, "not ready yet: %s", protocol.SomeOf(unready))
	add(onTrial != nil, "trying a new image: %s", protocol.SomeOf(onTrial))
	return lines
}

// maxText keeps the status of the largest cluster within what a client reads, even if every machine complains.
const maxText = 8 << 20

func abridge(nodes []protocol.NodeStatus) {
	room := maxText
	for i := range nodes {
		n := &nodes[i]
		for j, p := range n.Problems {
			if room -= len(p.Message) + len(p.Remedy); room < 0 {
				n.Problems[j].Message, n.Problems[j].Remedy, n.Advice = "it has a problem of the kind "+string(p.Kind), "kiln node show says more", nil
			}
		}
	}
}
