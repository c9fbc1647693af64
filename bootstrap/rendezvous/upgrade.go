package rendezvous

import (
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
)

func (c operatorCall) upgrade(r protocol.UpgradeRequest) (plan protocol.UpgradePlan, err error) {
	err = c.do(func(s *formation.State, now time.Time) (err error) {
		plan, err = s.Upgrade(now, r)
		return err
	})
	if err == nil && !r.DryRun && len(plan.Steps) > 0 {
		c.record("upgrade", "", "to %s, only: %q, force: %t, cancel: %t", plan.Rollout.Digest, plan.Rollout.Only, r.Force, r.Cancel)
	}
	return plan, err
}

func (c nodeCall) upgraded(r protocol.UpgradeReport) (protocol.Empty, error) {
	// A text that is all blanks must not turn into a success.
	for _, text := range []*string{&r.Waiting, &r.Failure} {
		if *text != "" {
			if *text = line(*text, maxError); *text == "" {
				*text = "no reason given"
			}
		}
	}
	return protocol.Empty{}, c.do(func(s *formation.State, now time.Time) error { return s.Upgraded(now, c.key, r) })
}

func tidyBooted(b protocol.Booted) protocol.Booted {
	for _, word := range []*string{&b.Arch, &b.Running, &b.Idle, (*string)(&b.IdleState), &b.Kubernetes, &b.Etcd} {
		*word = line(*word, maxWord)
	}
	b.Failure = line(b.Failure, maxError)
	return b
}
