package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
	"github.com/kiln/kiln/manifests"
)

const logTimeout = 20 * time.Second

func (c operatorCall) access(r protocol.AccessRequest) (protocol.Access, error) {
	var a protocol.Access
	if r.Seconds < 1 || r.Seconds > int64(protocol.MaxAccess/time.Second) {
		return a, protocol.Invalidf("a kubeconfig must last between 1s and %dh", int(protocol.MaxAccess.Hours()))
	}
	public, _, err := parseCSR(r.CSR)
	if err != nil {
		return a, err
	}
	var k protocol.Kubeconfig
	life := time.Duration(r.Seconds) * time.Second
	if err := c.do(func(s *formation.State, now time.Time) (err error) {
		if a.Server, err = s.View().APIServer(); err != nil {
			return err
		}
		a.Cluster, a.ServerName = s.View().ClusterName(), s.View().ServerName(a.Server)
		k, err = s.Revocations().Issue(now, c.name, r.Person, life)
		return err
	}); err != nil {
		return a, err
	}
	v := c.ledger.vault
	a.User, a.CA, a.Expires = k.User, v.Kubernetes.Certificate, k.Expires
	if a.Certificate, err = v.kubernetes.Sign(public, pki.Leaf{Name: k.User, More: k.CertificateGroups(), Client: true, Life: life}, k.Issued); err == nil {
		c.record("kubeconfig", "", "for %s, as %q with %s access and the groups %q", life, k.User, k.Access, k.Groups)
	}
	return a, err
}

func (c operatorCall) approve(r protocol.NodeRequest) (protocol.Approval, error) {
	a, err := submit(c.call, (*formation.State).Approve, r)
	if err == nil {
		c.record("approved", a.Name, "key %s", cmp.Or(a.Key, "not yet known"))
	}
	return a, err
}

func (c operatorCall) revoke(r protocol.NodeRequest) (protocol.Empty, error) {
	err := c.do(func(s *formation.State, now time.Time) error { return s.Revoke(now, r) })
	if err == nil {
		c.record("revoked", r.Name, "")
	}
	return protocol.Empty{}, err
}

// logWait is shared by all who ask for one node's log at once.
type logWait struct {
	askers int
	text   string
	done   chan struct{}
}

// fetchTail gets the log that nodes of every release send.
func (c operatorCall) fetchTail(r protocol.NodeRequest) (protocol.Log, error) {
	l := c.ledger
	var key string
	var wait *logWait
	defer func() {
		_, _ = l.apply(func(s *formation.State, _ time.Time) (err error) {
			if wait != nil && l.logs[key] == wait {
				if wait.askers--; wait.askers == 0 {
					delete(l.logs, key)
					_, err = s.AskLog(r.Name, false)
				}
			}
			return err
		})
	}()
	if err := c.do(func(s *formation.State, _ time.Time) (err error) {
		if key, err = s.AskLog(r.Name, true); err == nil {
			wait = cmp.Or(l.logs[key], &logWait{done: make(chan struct{})})
			wait.askers++
			l.logs[key] = wait
		}
		return err
	}); err != nil {
		return protocol.Log{}, err
	}
	if sent, err := l.await(c.ctx, wait.done, time.After(logTimeout)); err != nil {
		return protocol.Log{}, err
	} else if !sent {
		return protocol.Log{}, protocol.Refusef("%s sent no log in %s; look at its console", r.Name, logTimeout)
	}
	c.record("logs", r.Name, "")
	return protocol.Log{Name: r.Name, Text: wait.text}, nil
}

func (c operatorCall) apply(m manifests.Manifest) (a protocol.Applied, err error) {
	err = c.do(func(s *formation.State, now time.Time) error {
		a.Changed = s.View().Differences(m)
		return s.Apply(now, m)
	})
	if err == nil {
		c.record("applied", "", "%s", strings.Join(a.Changed, ","))
	}
	return a, err
}

func (c operatorCall) rejoin(r protocol.RejoinRequest) (protocol.Empty, error) {
	if err := c.checkCaller(); err != nil {
		return protocol.Empty{}, err
	}
	// It must not stop between taking the old member out and putting the new one in.
	switch err := c.Replace(context.WithoutCancel(c.ctx), r.PeerURL); {
	case errors.Is(err, manifests.ErrInput):
		return protocol.Empty{}, protocol.Invalidf("%v", err)
	case err != nil:
		return protocol.Empty{}, protocol.Errorf(protocol.CodeRetry, "%v", err)
	}
	c.record("rejoin", "", "%s", r.PeerURL)
	return protocol.Empty{}, nil
}

func (c operatorCall) remove(r protocol.RemoveRequest) (protocol.RemovalPlan, error) {
	plan, err := submit(c.call, (*formation.State).Remove, r)
	if err == nil && !r.DryRun {
		c.record("remove", plan.Name, "all: %t, force: %t, cancel: %t", r.All, r.Force, r.Cancel)
	}
	return plan, err
}

func (c operatorCall) change(r protocol.ChangeRequest) (protocol.ChangePlan, error) {
	p, err := submit(c.call, (*formation.State).Change, r)
	if err == nil && !r.DryRun {
		c.record("applied", "", "%s", strings.Join(p.Changed, ","))
	}
	return p, err
}

func (c operatorCall) upgrade(r protocol.UpgradeRequest) (protocol.UpgradePlan, error) {
	plan, err := submit(c.call, (*formation.State).Upgrade, r)
	if err == nil && !r.DryRun && len(plan.Steps) > 0 {
		c.record("upgrade", "", "to %s, only: %q, force: %t, cancel: %t", plan.Rollout.Digest, plan.Rollout.Only, r.Force, r.Cancel)
	}
	return plan, err
}
