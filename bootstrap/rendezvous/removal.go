package rendezvous

import (
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
)

func (c operatorCall) remove(r protocol.RemoveRequest) (plan protocol.RemovalPlan, err error) {
	err = c.do(func(s *formation.State, now time.Time) (err error) {
		plan, err = s.Remove(now, r)
		return err
	})
	if err == nil && !r.DryRun {
		c.record("remove", plan.Name, "all: %t, force: %t, cancel: %t", r.All, r.Force, r.Cancel)
	}
	return plan, err
}

func (c nodeCall) removed(r protocol.RemovalReport) (protocol.Empty, error) {
	r.Waiting = line(r.Waiting, maxError)
	return protocol.Empty{}, c.do(func(s *formation.State, now time.Time) error { return s.Removed(now, c.key, r) })
}

func (c nodeCall) wiped(protocol.Empty) (protocol.Empty, error) {
	return protocol.Empty{}, c.do(func(s *formation.State, now time.Time) error { return s.Wiped(now, c.key) })
}
