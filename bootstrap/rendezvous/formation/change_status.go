package formation

import (
	"cmp"
	"fmt"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// changeStatus also counts the Nodes whose labels and taints are on their way.
func (s *State) changeStatus() (status protocol.ChangeStatus) {
	if s.change.Frozen {
		return protocol.ChangeStatus{Progress: []string{"the manifest is a backup's, so settings and add-ons stay as they are until the next kiln apply"}}
	}
	l := s.lag()
	status.Behind, status.Stopped = len(l.core)+len(l.others)+min(len(l.shared), 1), s.change.Stopped
	for _, n := range l.changing {
		parts, doing := n.Changing.Shared, n.Changing.doing
		if parts == nil {
			parts, status.Behind = s.behind(&s.plan, n), status.Behind+1
		}
		if n.silent {
			doing = "went silent in its turn (bring it back, or run kiln node remove " + n.Name + ")"
		}
		status.Progress = append(status.Progress, n.Name+": "+cmp.Or(doing, change.Describe(parts), "finishing"))
	}
	if _, _, waiting := s.nextTurns(l); waiting != "" && status.Behind > 0 {
		status.Progress = append(status.Progress, waiting)
	}
	if count := s.countRemarking(); count > 0 {
		status.Behind += count
		status.Progress = append(status.Progress, fmt.Sprintf("Nodes that wait for their labels and taints: %d", count))
	}
	for _, n := range l.away {
		status.Away = append(status.Away, n.Name)
	}
	return status
}
