package agent

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

func TestNextAction(t *testing.T) {
	steps := []protocol.Step{"", protocol.StepWait, protocol.StepInit, protocol.StepJoin, protocol.StepRun}
	for s, want := range map[stage][]action{
		stageNew:      {actWait, actWait, actInit, actJoin, actStuck},
		stageInit:     {actWipe, actWipe, actWipe, actWipe, actWipe},
		stageInitDone: {actCommit, actCommit, actCommit, actCommit, actCommit},
		stageJoin:     {actWait, actWait, actStuck, actJoin, actStuck},
		stageJoinDone: {actCommit, actCommit, actCommit, actCommit, actCommit},
		stageMember:   {actNothing, actNothing, actNothing, actNothing, actNothing},
	} {
		for i, step := range steps {
			if got := next(s, step); got != want[i] {
				t.Errorf("at stage %q, told %q: %s, want %s", s, step, got, want[i])
			}
		}
	}
}

func at(last byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, last}) }

func TestPlanEtcd(t *testing.T) {
	const founder, other, self = 1, 2, 9
	voter := func(id byte) etcdMember { return etcdMember{ID: uint64(id), PeerURLs: []string{peerURL(at(id))}} }
	learner := func(id byte) etcdMember { m := voter(id); m.IsLearner = true; return m }
	o := protocol.DesiredState{Machine: manifests.Machine{IP: at(self)}, ControlPlanes: []protocol.Peer{{Address: at(founder)}}}
	for name, c := range map[string]struct {
		member         etcdMember
		hasData, alive bool
		remove         []uint64
		keep           bool
	}{
		"own voter with its data":       {voter(self), true, false, nil, true},
		"own voter whose data is gone":  {voter(self), false, false, []uint64{self}, false},
		"own learner":                   {learner(self), true, true, []uint64{self}, false},
		"another's abandoned learner":   {learner(other), false, true, []uint64{other}, false},
		"a live voter yet to commit":    {voter(other), false, true, nil, false},
		"a dead voter that never did":   {voter(other), false, false, []uint64{other}, false},
		"a dead voter that is a member": {voter(founder), false, false, nil, false},
	} {
		remove, keep := planEtcd([]etcdMember{c.member}, o, c.hasData, func(string) bool { return c.alive })
		if !slices.Equal(remove, c.remove) || keep != c.keep {
			t.Errorf("%s: remove %v, keep %v; want %v, %v", name, remove, keep, c.remove, c.keep)
		}
	}
}
