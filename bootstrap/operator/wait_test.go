package operator

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
)

func TestWhatIsNotWell(t *testing.T) {
	type status = protocol.Status
	for want, change := range map[string]func(*status){
		"": func(s *status) {
			s.Applicants, s.Rollout.State = []protocol.Applicant{{Name: "x"}}, protocol.RolloutStopped
			s.Addons.Names, s.Change.Frozen = []string{"shop"}, true
		},
		"the cluster's health is down":    func(s *status) { s.Health = protocol.HealthDown },
		"1 of 2 machines have enrolled":   func(s *status) { s.Expected = 2 },
		"the add-ons are not all applied": func(s *status) { s.Addons.Names = []string{"shop"} },
		"kiln apply has stopped":          func(s *status) { s.Change = protocol.ChangeStatus{Behind: 1, Stopped: "a"} },
		"kiln apply is under way":         func(s *status) { s.Change.Behind = 1 },
		"an upgrade is under way":         func(s *status) { s.Rollout.State = protocol.RolloutStopping },
		"a is being removed":              func(s *status) { s.Nodes[0].Removal = "draining" },
		"a is silent":                     func(s *status) { s.Nodes[0].Ready, s.Nodes[0].Silent = false, true },
		"a: no route":                     func(s *status) { s.Nodes[0].Error = "no route" },
		"a: its clock is off":             func(s *status) { s.Nodes[0].Advice = []string{"its clock is off"} },
		"a has yet to keep its new image": func(s *status) { s.Nodes[0].Slots.OnTrial = true },
	} {
		s := status{Health: protocol.HealthRunning, Expected: 1, Nodes: []protocol.NodeStatus{{Name: "a", Ready: true}}}
		if change(&s); strings.Join(unwell(s), "; ") != want {
			t.Errorf("got %q, want %q", unwell(s), want)
		}
	}
}
