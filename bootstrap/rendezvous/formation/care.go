package formation

import (
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/manifests"
)

// Asked is a node that a question can go to.
type Asked struct {
	Key   string
	Level int
}

// Asked refuses a node that could not answer.
func (v View) Asked(name string) (Asked, error) {
	switch n := v.roster.Named(name); {
	case n == nil:
		return Asked{}, membership.Unknown(name)
	case n.Silent:
		return Asked{}, protocol.Refusef("%s is silent, so it cannot send its log; look at its console", name)
	default:
		return Asked{n.Key, n.Level}, nil
	}
}

// Manifest is the one being served, with its secrets.
func (v View) Manifest() manifests.Manifest { return v.roster.Spec().Manifest }

// Reboot begins, changes or looks at a reboot.
func (s *State) Reboot(now time.Time, r protocol.RebootRequest) (protocol.RebootPlan, error) {
	defer s.advance(now)
	return s.reboot.Request(r)
}

// Defrag begins or looks at a defragmentation of etcd.
func (s *State) Defrag(now time.Time, r protocol.DefragRequest) (protocol.DefragPlan, error) {
	defer s.advance(now)
	return s.defrag.Request(r)
}
