package formation

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/bootstrap/protocol"
)

func (p *plan) marksOf(n *node) protocol.LabelsAndTaints {
	m, _ := p.machine(n.Name, n.Role)
	return protocol.LabelsAndTaints{Labels: m.Labels, Taints: m.Taints}
}

// marksBehind reports whether the node's Node has other labels or taints than the plan gives it.
func (s *State) marksBehind(p *plan, n *node) bool {
	if !n.Committed || n.Leaving != nil {
		return false
	}
	had, want := s.marks(n), p.marksOf(n)
	return !maps.Equal(had.Labels, want.Labels) || !slices.Equal(had.Taints, want.Taints)
}

// marks takes a node that has had no task of this release to have the manifest's.
func (s *State) marks(n *node) protocol.LabelsAndTaints {
	if n.LabelsAndTaints == nil {
		return s.plan.marksOf(n)
	}
	return *n.LabelsAndTaints
}

// remark adds to a node's new task what has changed, and what the task that it replaces had yet to do.
func (s *State) remark(n *node, c *task) {
	had, want := s.marks(n), s.plan.marksOf(n)
	if n.LabelsAndTaints = &had; !n.Committed {
		return
	}
	var owed protocol.Relabelling
	if e := s.tasks[n.Name]; e != nil {
		owed = e.Value.(*task).Relabelling
	}
	pick := func(keep func(string) bool, lists ...[]string) []string {
		all := slices.DeleteFunc(slices.Concat(lists...), func(item string) bool { return !keep(item) })
		slices.Sort(all)
		return slices.Compact(all)
	}
	n.LabelsAndTaints, c.Relabelling = &want, protocol.Relabelling{
		Unlabel: pick(func(key string) bool { _, kept := want.Labels[key]; return !kept }, owed.Unlabel, slices.Collect(maps.Keys(had.Labels))),
		Untaint: pick(func(t string) bool { return !slices.Contains(want.Taints, t) }, owed.Untaint, had.Taints),
		Taint:   pick(func(t string) bool { return !slices.Contains(had.Taints, t) || slices.Contains(owed.Taint, t) }, want.Taints),
	}
}

// tickMarks changes few nodes at a time, since the records of one event are one write.
func (s *State) tickMarks() {
	var due []*node
	for _, n := range s.byKey {
		if s.marksBehind(&s.plan, n) {
			due = append(due, n)
		}
	}
	slices.SortFunc(due, byName)
	for _, n := range due[:min(len(due), taskBatch/2)] {
		e := s.tasks[n.Name]
		s.addTask(n).OnlyMarks = e == nil || e.Value.(*task).OnlyMarks
	}
}

func (s *State) countRemarking() (count int) {
	for _, n := range s.byKey {
		if s.onlyMarks(n) || s.marksBehind(&s.plan, n) {
			count++
		}
	}
	return count
}

func (s *State) onlyMarks(n *node) bool {
	e := s.tasks[n.Name]
	return e != nil && e.Value.(*task).OnlyMarks
}
