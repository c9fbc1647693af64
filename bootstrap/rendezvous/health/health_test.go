package health

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// What needs a whole state machine is tested in package formation.

func TestWhatIsPending(t *testing.T) {
	type status = protocol.Status
	for want, change := range map[string]func(*status){
		"": func(s *status) {
			s.Applicants, s.Rollout.State = []protocol.Applicant{{Name: "x"}}, protocol.RolloutStopped
			s.Addons.Names, s.Change.Frozen = []string{"shop"}, true
		},
		"1 of 2 machines have enrolled":   func(s *status) { s.Expected = 2 },
		"the add-ons are not all applied": func(s *status) { s.Addons.Names = []string{"shop"} },
		"kiln apply is under way":         func(s *status) { s.Change.Behind = 1 },
		"an upgrade is under way":         func(s *status) { s.Rollout.State = protocol.RolloutStopping },
		"being removed: a":                func(s *status) { s.Nodes[0].Removal = "draining" },
		"being rebooted: a":               func(s *status) { s.Nodes[0].Reboot = "draining" },
		"not ready yet: a":                func(s *status) { s.Nodes[0].Ready = false },
		"trying a new image: a":           func(s *status) { s.Nodes[0].Slots.OnTrial = true },
	} {
		s := status{Expected: 1, Nodes: []protocol.NodeStatus{{Name: "a", Ready: true}}}
		if change(&s); strings.Join(pending(s), "; ") != want {
			t.Errorf("got %q, want %q", pending(s), want)
		}
	}
}

func TestImagesDifferOnlyWithinAnArchitecture(t *testing.T) {
	var s protocol.Status
	add := func(arch, image string) {
		s.Nodes = append(s.Nodes, protocol.NodeStatus{Name: fmt.Sprint("n", len(s.Nodes)), Slots: protocol.Slots{Arch: arch, Running: image}})
	}
	add("amd64", "old")
	add("arm64", "arm")
	add("", "")
	if found := mixedImages(s); found != nil {
		t.Error(found)
	}
	add("amd64", "new")
	add("amd64", "new")
	if found := mixedImages(s); len(found) != 1 || found[0].Message != "the machines run 2 images: new on n3, n4; old on n0" {
		t.Error(found)
	}
}

func TestTheLargestClustersComplaintsAreBounded(t *testing.T) {
	nodes, text := make([]protocol.NodeStatus, 20_000), strings.Repeat("x", 1000)
	for i := range nodes {
		nodes[i].Problems = []protocol.Problem{{Kind: protocol.ProblemCrash, Message: text, Remedy: text}}
	}
	abridge(nodes)
	if first, last := nodes[0].Problems[0], nodes[len(nodes)-1].Problems[0]; first.Message != text || last.Message != "it has a problem of the kind crash" {
		t.Errorf("%.50v, %.50v", first, last)
	}
}
