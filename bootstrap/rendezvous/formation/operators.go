package formation

import (
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/manifests"
)

// Approve lets in the machine that waits under a name, or else the next to ask for it.
func (s *State) Approve(now time.Time, r protocol.NodeRequest) (protocol.Approval, error) {
	return s.admission.Approve(now, r)
}

// Revoke shuts a key out for good, and has the API servers refuse its machine.
func (s *State) Revoke(now time.Time, r protocol.NodeRequest) error {
	defer s.advance(now)
	if r.Forgotten {
		err := s.admission.Forgotten(r.Name)
		if err == nil {
			s.revocation.Name(r.Name, false)
			s.core.Tasks.DeleteGhost(r.Name)
		}
		return err
	}
	n := s.roster.Named(r.Name)
	if err := s.admission.Revoke(r); err != nil || s.roster.Named(r.Name) == n {
		return err
	}
	s.revocation.Node(n, false)
	s.removal.Revoked.Note(n)
	s.revocation.Evict(n)
	return nil
}

// Apply serves m from now on, and resumes no rollout.
func (s *State) Apply(now time.Time, m manifests.Manifest) error {
	defer s.advance(now)
	return s.apply.Serve(m)
}

// Change plans a manifest and, unless it is a dry run, serves it and lets a stopped rollout go on.
func (s *State) Change(now time.Time, r protocol.ChangeRequest) (protocol.ChangePlan, error) {
	defer s.advance(now)
	return s.apply.Change(r)
}

// Upgrade begins, changes or looks at an upgrade.
func (s *State) Upgrade(now time.Time, r protocol.UpgradeRequest) (protocol.UpgradePlan, error) {
	defer s.advance(now)
	if s.roster.Hosted && r.Image != nil && !r.Image.Hosts {
		return protocol.UpgradePlan{}, protocol.Invalidf("the control planes host the rendezvous, and this image lacks it; add rendezvous to image.layers, and build again")
	}
	return s.upgrade.Request(now, r)
}

// Remove begins, changes or looks at a removal.
func (s *State) Remove(now time.Time, r protocol.RemoveRequest) (protocol.RemovalPlan, error) {
	defer s.advance(now)
	return s.removal.Request(r)
}

// AskLog sets whether the named node is asked for its log, and returns its key.
func (s *State) AskLog(name string, want bool) (key string, err error) {
	n := s.roster.Named(name)
	if n == nil {
		return "", membership.Unknown(name)
	}
	if want && n.Silent {
		return "", protocol.Refusef("%s is silent, so it cannot send its log; look at its console", name)
	}
	n.WantLog = want
	s.journal.Wake(n.Key)
	return n.Key, nil
}
