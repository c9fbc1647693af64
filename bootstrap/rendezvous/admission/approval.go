package admission

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
)

const (
	approvalRecord = "approval/"
	approvalLife   = time.Hour
	// expireAtOnce bounds the records that one Tick deletes.
	expireAtOnce = 16
	// applicantLife is how long a machine that stops asking stays in status.
	applicantLife = 10 * time.Minute
)

// applicant is not stored: a machine that matters asks again.
type applicant struct {
	protocol.Applicant
	key  string
	seen time.Time
}

func (a *Admission) noteApplicant(now time.Time, name string, app Application, why error) {
	old := a.applicants[app.Key]
	if old != nil && old.Reason == why.Error() {
		old.seen = now
		return
	}
	if old == nil && len(a.applicants) >= maxNodes {
		return
	}
	code, key := protocol.CodeOf(why), membership.ShortKey(app.Key)
	a.applicants[app.Key] = &applicant{key: app.Key, seen: now, Applicant: protocol.Applicant{
		Name: name, Role: app.Claim.Role, Address: app.Address, Source: app.Source, Key: key,
		Pending: code == protocol.CodePending, Reason: why.Error(), Since: now,
	}}
	a.journal.StatusChanged()
	a.journal.Note(string(code), name, "key %s, from %s: %s", key, app.Source, why)
}

// Applicants lists the machines that are pending or refused.
func (a *Admission) Applicants() []protocol.Applicant {
	all := make([]protocol.Applicant, 0, len(a.applicants))
	for _, x := range a.applicants {
		all = append(all, x.Applicant)
	}
	slices.SortFunc(all, func(x, y protocol.Applicant) int {
		return cmp.Or(strings.Compare(x.Name, y.Name), strings.Compare(x.Key, y.Key))
	})
	return all
}

// Tick forgets applicants that have stopped asking, and approvals that have ended.
func (a *Admission) Tick(now time.Time) {
	a.OtherCA.expire(now)
	a.keepWindow(now)
	for key, x := range a.applicants {
		if now.Sub(x.seen) > applicantLife {
			delete(a.applicants, key)
			a.journal.StatusChanged()
		}
	}
	var ended []string
	for name, approval := range a.approvals {
		if !now.Before(approval.Expires) {
			ended = append(ended, name)
		}
	}
	slices.Sort(ended)
	for _, name := range ended[:min(len(ended), expireAtOnce)] {
		a.dropApproval(name)
	}
}

func (a *Admission) approved(now time.Time, name, key string) bool {
	approval, ok := a.approvals[name]
	return ok && now.Before(approval.Expires) && (approval.Key == "" || approval.Key == key)
}

func (a *Admission) dropApproval(name string) {
	delete(a.approvals, name)
	a.journal.Put(approvalRecord+name, nil)
}

// applicantFor returns the one applicant that a request means, or nil.
func (a *Admission) applicantFor(r protocol.NodeRequest) (last *applicant, err error) {
	var keys []string
	for key, x := range a.applicants {
		if x.Name == r.Name && strings.HasPrefix(key, r.Key) {
			keys, last = append(keys, x.Key), x
		}
	}
	switch slices.Sort(keys); {
	case len(keys) > 1:
		return nil, protocol.Invalidf("%d machines ask to be %s; choose one with --key, such as %s", len(keys), r.Name, strings.Join(keys[:min(len(keys), 4)], " or "))
	case last == nil && r.Key != "":
		return nil, protocol.Invalidf("no machine with the key %s asks to be %s; kiln status lists those that do", r.Key, r.Name)
	}
	return last, nil
}

// Approve lets in the machine that waits under a name, or else the next to ask
// for it. Approval never lifts a count or any other refusal.
func (a *Admission) Approve(now time.Time, r protocol.NodeRequest) (protocol.Approval, error) {
	approval := protocol.Approval{Name: r.Name, Expires: now.Add(approvalLife)}
	waiting, err := a.applicantFor(r)
	switch old := a.roster.Named(r.Name); {
	case err != nil:
		return approval, err
	case old != nil && !a.displaceable(now, old):
		return approval, protocol.Invalidf("%s is already admitted; to replace it, run kiln node remove %[1]s first", r.Name)
	case !usableName(a.roster.Spec(), r.Name):
		return approval, protocol.Invalidf("no node can be named %q; use up to %d of a-z, 0-9, dots and dashes", r.Name, maxName)
	case waiting != nil:
		approval.Key = waiting.key
	}
	a.approvals[r.Name] = approval
	a.journal.Put(approvalRecord+r.Name, approval)
	return approval, nil
}

// Revoke shuts a key out for good: the named node's or, given a key or no such
// node, an applicant's.
func (a *Admission) Revoke(r protocol.NodeRequest) error {
	if n := a.roster.Named(r.Name); n != nil && strings.HasPrefix(n.Key, r.Key) {
		a.Vacate(n)
		a.evict(n)
		a.Revocations.revoke(n.Name, n.Key)
		return nil
	}
	waiting, err := a.applicantFor(r)
	switch _, approved := a.approvals[r.Name]; {
	case err != nil:
		return err
	case waiting != nil:
		delete(a.applicants, waiting.key)
		a.Revocations.revoke(waiting.Name, waiting.key)
	case approved:
		a.dropApproval(r.Name)
	default:
		return protocol.Invalidf("%v. For a worker that was forgotten, add --forgotten", membership.Unknown(r.Name))
	}
	return nil
}
