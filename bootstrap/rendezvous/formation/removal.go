package formation

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// removal is how far a node has come on its way out. It is stored, so it goes
// on without the command that began it.
type removal struct {
	Step   protocol.RemovalStep `json:"step"`
	Number uint64               `json:"number"`
	Force  bool                 `json:"force,omitempty"`
	// Wiped means that the machine has said so.
	Wiped bool `json:"wiped,omitempty"`

	waiting string
	// silent is the node's, as the remover was last told.
	silent bool
}

// stepsOf lists what the removal of n takes.
func (s *State) stepsOf(n *node) []protocol.RemovalStep {
	var steps []protocol.RemovalStep
	inCluster := s.Formed() && n.inKubernetes()
	if inCluster {
		steps = append(steps, protocol.RemovalDrain)
	}
	// A join that was never committed may have left a member too.
	if s.Formed() && (n.Member || s.plan.etcd == 0 && n.plays(manifests.ControlPlane)) {
		steps = append(steps, protocol.RemovalEtcd)
	}
	steps = append(steps, protocol.RemovalWipe)
	if inCluster {
		steps = append(steps, protocol.RemovalDelete)
	}
	return steps
}

func (n *node) at(steps ...protocol.RemovalStep) bool {
	return n.Leaving != nil && slices.Contains(steps, n.Leaving.Step)
}

// dismissed reports whether the cluster has let go of n, so that it may wipe itself.
func (n *node) dismissed() bool { return n.at(protocol.RemovalWipe, protocol.RemovalDelete) }

func (s *State) enterStep(n *node, step protocol.RemovalStep) {
	if n.Leaving == nil {
		n.Leaving, s.leaving[n.Name] = &removal{}, n
	}
	n.Leaving.Step, n.Leaving.Number, n.Leaving.waiting = step, s.nextNumber(), ""
	s.save(n)
	s.wakeCore()
}

func (s *State) finishStep(n *node) {
	steps := s.stepsOf(n)
	switch next := slices.Index(steps, n.Leaving.Step) + 1; {
	case n.at(protocol.RemovalUncordon):
		s.keepNode(n)
	case n.at(protocol.RemovalForget):
		// Its key is not shut out: a machine that was only away enrols again, and loses nothing.
		s.note("forgotten", n.Name, "it was gone for longer than its role's forgetAfter")
		s.remove(n)
	case next < len(steps):
		s.enterStep(n, steps[next])
	default:
		s.vacate(n)
		s.depart(n, protocol.CodeWipe)
	}
}

func (s *State) keepNode(n *node) {
	n.Leaving = nil
	delete(s.leaving, n.Name)
	s.save(n)
	s.wakeCore()
}

func (s *State) wakeCore() {
	for _, n := range s.core {
		s.wake(n)
	}
}

// remover is the control plane that does the steps. It is never one that is leaving.
func (s *State) remover() *node {
	for _, n := range s.core {
		if n.serves() && n.Leaving == nil {
			return n
		}
	}
	return nil
}

// underWay puts operators' removals first, and then the oldest.
func (s *State) underWay() []*node {
	// A wave of lost workers must not fill the batch.
	rank := map[protocol.RemovalStep]int{protocol.RemovalForget: 1}
	return slices.SortedFunc(maps.Values(s.leaving), func(a, b *node) int {
		return cmp.Or(rank[a.Leaving.Step]-rank[b.Leaving.Step], cmp.Compare(a.Leaving.Number, b.Leaving.Number))
	})
}

func (s *State) removalsFor(doer *node) (all []protocol.Removal) {
	if len(s.leaving) == 0 || doer != s.remover() {
		return nil
	}
	for _, n := range s.underWay() {
		if r := n.Leaving; r.Step != protocol.RemovalWipe && len(all) < taskBatch {
			all = append(all, protocol.Removal{ID: r.Number, Step: r.Step, Name: n.Name, Address: n.Address, Force: r.Force, Silent: r.silent})
		}
	}
	return all
}

// Removed takes a control plane's word on a step of a removal.
func (s *State) Removed(now time.Time, key string, r protocol.RemovalReport) error {
	defer s.advance(now)
	if _, err := s.hearControlPlane(now, key); err != nil {
		return err
	}
	switch n := s.leaving[r.Name]; {
	case n == nil || n.Leaving.Number != r.ID || n.at(protocol.RemovalWipe):
	case r.Waiting == "":
		s.finishStep(n)
	case n.at(protocol.RemovalForget):
		n.spared = now
		s.keepNode(n)
	case n.Leaving.waiting != r.Waiting:
		n.Leaving.waiting, s.pending.Status = r.Waiting, true
	}
	return nil
}

// tickRemovals goes on without the machines that are silent. It changes few
// nodes at a time, since the records of one event are one write.
func (s *State) tickRemovals(now time.Time) {
	var due []*node
	for _, n := range s.byKey {
		if n.Leaving != nil && n.Leaving.silent != n.silent {
			n.Leaving.silent = n.silent
			s.wakeCore()
		}
		if n.silent && (s.cluster.Wiped || n.at(protocol.RemovalWipe) || s.forgettable(now, n)) {
			due = append(due, n)
		}
	}
	slices.SortFunc(due, byName)
	for _, n := range due[:min(len(due), forgetBatch/2)] {
		switch {
		case s.cluster.Wiped:
			s.depart(n, protocol.CodeWipe)
		case n.Leaving != nil:
			s.finishStep(n)
		default:
			s.enterStep(n, protocol.RemovalForget)
		}
	}
}

// forgettable reports whether to ask the cluster if a silent worker is gone. The
// manifest allows forgetAfter only for a role that runs nothing else.
func (s *State) forgettable(now time.Time, n *node) bool {
	if _, named := s.plan.nodes[n.Name]; named || n.Leaving != nil || !s.serving() {
		return false
	}
	patience := s.plan.Roles[n.Role].Patience()
	return patience > 0 && now.Sub(n.seen) >= patience && now.Sub(n.spared) >= patience
}
