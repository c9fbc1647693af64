package rendezvous

import (
	"time"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
)

func (c operatorCall) credentials(protocol.Empty) (all protocol.Credentials, err error) {
	err = c.do(func(s *formation.State, now time.Time) error {
		all = listCredentials(s, now)
		return nil
	})
	return all, err
}

func listCredentials(s *formation.State, now time.Time) protocol.Credentials {
	all := s.Credentials().List()
	all.Kubeconfigs = s.Revocations().Kubeconfigs(now)
	return all
}

func (c operatorCall) revokeUser(r protocol.UserRequest) (all protocol.Credentials, err error) {
	err = c.do(func(s *formation.State, now time.Time) error {
		err := s.Revocations().User(now, r)
		all = listCredentials(s, now)
		return err
	})
	if err == nil {
		c.record("revoked", "", "the kubeconfigs of %q", r.User)
	}
	return all, err
}

func (c operatorCall) enforcement(protocol.Empty) (e protocol.Enforcement, err error) {
	err = c.do(func(s *formation.State, _ time.Time) error {
		e = s.View().Enforcement()
		return nil
	})
	return e, err
}

func (c operatorCall) rotate(r protocol.RotateRequest) (protocol.RenderKey, error) {
	overlap, err := delay(r.OverlapSeconds)
	if err != nil {
		return protocol.RenderKey{}, err
	}
	var generation uint64
	if err := c.do(func(s *formation.State, now time.Time) (err error) {
		generation, err = s.Credentials().Rotate(now, overlap)
		return err
	}); err != nil {
		return protocol.RenderKey{}, err
	}
	c.record("rotated", "", "to generation %d, with an overlap of %s", generation, overlap)
	return c.keys.RenderKey(generation), nil
}

func (c operatorCall) expire(r protocol.ExpireRequest) (all protocol.Credentials, err error) {
	after, err := delay(r.Seconds)
	switch {
	case err != nil:
		return all, err
	case r.Operator == keyring.OwnerName:
		return all, protocol.Invalidf("%q holds the server's keys, and cannot be revoked", keyring.OwnerName)
	case r.Operator != "" && (r.Role != "" || r.Node != ""), r.Operator != line(r.Operator, maxWord):
		return all, protocol.Invalidf("name either an operator, or a role or a node")
	}
	err = c.do(func(s *formation.State, now time.Time) error {
		err := s.Credentials().Expire(now, protocol.Expiry{Operator: r.Operator, Role: r.Role, Node: r.Node, At: now.Add(after)})
		if err == nil && r.Operator != "" {
			s.Revocations().Operators(now)
			s.Revocations().Advance(now)
		}
		all = listCredentials(s, now)
		return err
	})
	if err == nil {
		c.record("expiry", r.Node, "role %q, operator %q, in %s", r.Role, r.Operator, after)
	}
	return all, err
}

func delay(seconds int64) (time.Duration, error) {
	if seconds < 0 || seconds > 3650*24*60*60 {
		return 0, protocol.Invalidf("the time must be between 0 and ten years")
	}
	return time.Duration(seconds) * time.Second, nil
}
