// Package election decides which control plane inits the cluster, and which
// joins it next. Each does so under a lease, whose number is its fence.
package election

import (
	"fmt"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/manifests"
)

// maxLeaseLives ends a lease that is renewed but never committed, if another control plane waits.
const maxLeaseLives = 10

// EventFormed is the kind of the event of an init's commit.
const EventFormed = "formed"

// Stored is the election's share of the cluster's record.
type Stored struct {
	// Founder is set by the commit of an init, and only a restore changes it again.
	Founder string `json:"founder,omitempty"`
	// Founding is that init's fence, and Fence the last one given out.
	Founding uint64 `json:"founding,omitempty"`
	Fence    uint64 `json:"fence"`
	Lease    *Lease `json:"lease,omitempty"`
	// Restore is the snapshot that the founder started from, or must.
	Restore *protocol.Restore `json:"restore,omitempty"`
	// EtcdBegun means that an etcd on machines of its own has lost a member
	// before the init, and that the others go on.
	EtcdBegun bool `json:"etcdBegun,omitempty"`
}

// Lease is the one right to init or, once the cluster exists, to join as a control plane.
type Lease struct {
	Key   string `json:"key"`
	Fence uint64 `json:"fence"`

	since, renewed time.Time
}

// Hooks are how rollouts bear on joins.
type Hooks struct {
	// Barred holds back any machine's init or join.
	Barred func(*membership.Node) bool
	// Paused holds back a control plane that has not begun to join.
	Paused func() bool
	// LeaseChanged is told of a node that has got the lease, or lost it.
	LeaseChanged func(*membership.Node)
}

// Election gives out the lease.
type Election struct {
	journal *journal.Journal
	stored  *Stored
	roster  *membership.Roster
	life    time.Duration
	hooks   Hooks
	// held is why a restore may not begin before heldUntil.
	held      string
	heldUntil time.Time
}

// New takes the time that a lease lasts without a heartbeat.
func New(j *journal.Journal, stored *Stored, roster *membership.Roster, life time.Duration, hooks Hooks) *Election {
	return &Election{journal: j, stored: stored, roster: roster, life: life, hooks: hooks}
}

// Resume starts the time limits afresh, since no node could report while the rendezvous was away.
func (e *Election) Resume(now time.Time) error {
	if l := e.stored.Lease; l != nil {
		if e.Holder() == nil {
			return fmt.Errorf("the holder of lease %d has no record", l.Fence)
		}
		l.since, l.renewed = now, now
	}
	if e.Restoring() {
		e.held, e.heldUntil = "listening for machines of the old control plane", now.Add(QuietPeriod)
	}
	return nil
}

// Founder names the node whose init was committed.
func (e *Election) Founder() string { return e.stored.Founder }

// Formed reports whether an init has been committed.
func (e *Election) Formed() bool { return e.stored.Founder != "" }

// Begun reports whether kubeadm init may have used the manifest. An etcd
// on machines of its own keeps what an init wrote that never finished.
func (e *Election) Begun() bool {
	return e.Formed() || e.Restoring() || e.stored.Lease != nil || e.roster.Spec().Etcd > 0 && e.stored.Fence > 0
}

// Holder returns the node that has the lease, or nil.
func (e *Election) Holder() *membership.Node {
	if e.stored.Lease == nil {
		return nil
	}
	return e.roster.WithKey(e.stored.Lease.Key)
}

// Holds reports whether n has the lease.
func (e *Election) Holds(n *membership.Node) bool {
	return e.stored.Lease != nil && e.stored.Lease.Key == n.Key
}

// HalfJoined reports whether n has had a lease to join and has not committed, so that etcd may count it.
func (e *Election) HalfJoined(n *membership.Node) bool {
	return e.Formed() && !n.Committed && n.LastFence > e.stored.Founding
}

// Trusts reports whether n may have an API server's keys.
func (e *Election) Trusts(n *membership.Node) bool { return n.ControlPlane() || e.Holds(n) }

// Step says what n should be doing.
func (e *Election) Step(n *membership.Node) protocol.Step {
	switch {
	case n.Committed:
		return protocol.StepRun
	case !n.InKubernetes():
		if n.Member && !e.EtcdFixed() {
			return protocol.StepWait
		}
		return protocol.StepRun
	case e.Holds(n) && !e.Formed():
		return protocol.StepInit
	case e.Holds(n), e.Formed() && !n.Plays(manifests.ControlPlane) && !e.hooks.Barred(n):
		return protocol.StepJoin
	}
	return protocol.StepWait
}

// Instruct adds the step, the fence and what a restore wants to n's desired state.
func (e *Election) Instruct(n *membership.Node, d *protocol.DesiredState) {
	if d.Step = e.Step(n); e.Holds(n) {
		d.Fence = e.stored.Lease.Fence
	}
	if e.Restoring() && n.HoldsKeys() {
		d.Restore = e.stored.Restore
	} else if e.stored.Restore != nil {
		d.Restored = e.stored.Founding
	}
}

// Commit records that n's init or join has succeeded. It reports whether that is news.
func (e *Election) Commit(n *membership.Node, fence uint64) (bool, error) {
	controlPlane := n.Plays(manifests.ControlPlane)
	switch {
	case !n.InKubernetes(), n.Committed && (!controlPlane || n.Fence == fence):
		return false, nil
	case n.Committed:
		// Not CodeLeaseLost, on which a node would wipe a member of the cluster.
		return false, protocol.Invalidf("%s has committed under fence %d, not %d", n.Name, n.Fence, fence)
	case !controlPlane && e.Step(n) != protocol.StepJoin:
		return false, protocol.Refusef("%s was not told to join", n.Name)
	case controlPlane && (!e.Holds(n) || e.stored.Lease.Fence != fence):
		return false, protocol.Errorf(protocol.CodeLeaseLost, "%s does not hold the lease with fence %d", n.Name, fence)
	case e.startsEmpty():
		// The node wipes itself now, so a repeat of this commit must never pass.
		e.EndLease("its init did not start from the snapshot")
		return false, protocol.Errorf(protocol.CodeLeaseLost, "the cluster is being restored, and this init did not start from the snapshot")
	}
	n.Committed, n.Attempt = true, 0
	e.roster.Save(n)
	if !controlPlane {
		e.journal.Note("joined", n.Name, "as %s", n.Role)
		return true, nil
	}
	n.Fence, e.stored.Lease = fence, nil
	e.journal.SaveCluster()
	e.journal.WakeAll()
	if e.Formed() {
		e.journal.Note("joined", n.Name, "as %s, under fence %d", n.Role, fence)
		return true, nil
	}
	e.stored.Founder, e.stored.Founding = n.Name, fence
	e.journal.Note(EventFormed, n.Name, "the cluster exists, under fence %d", fence)
	return true, nil
}

// Renew extends the lease, if n works under its fence.
func (e *Election) Renew(now time.Time, n *membership.Node, fence uint64) {
	if e.Holds(n) && fence == e.stored.Lease.Fence {
		e.stored.Lease.renewed = now
	}
}

// Advance passes the lease on when that is due.
func (e *Election) Advance(now time.Time) {
	for _, n := range e.roster.Infra() {
		if !e.Formed() && !n.Absent && e.roster.Gone(now, n) {
			n.Absent = true
			e.roster.Save(n)
		}
	}
	if e.held != "" && !now.Before(e.heldUntil) {
		e.setHeld("")
	}
	if e.ExpireLease(now); e.stored.Lease != nil {
		return
	}
	n := e.candidate()
	if n == nil {
		return
	}
	e.stored.Fence++
	e.stored.Lease = &Lease{Key: n.Key, Fence: e.stored.Fence, since: now, renewed: now}
	e.journal.SaveCluster()
	n.LastFence = e.stored.Fence
	e.roster.Save(n)
	e.journal.Note("lease", n.Name, "to %s, under fence %d", e.Step(n), n.LastFence)
	e.hooks.LeaseChanged(n)
}

// ExpireLease precedes an event, so that what fell due before it does not depend on when time last passed.
func (e *Election) ExpireLease(now time.Time) {
	switch l := e.stored.Lease; {
	case l == nil:
	case now.Sub(l.renewed) >= e.life:
		e.EndLease("it was not renewed")
	case now.Sub(l.since) >= maxLeaseLives*e.life && e.candidate() != nil:
		e.EndLease("it took too long while another waited")
	}
}

// EndLease takes the lease from whoever has it.
func (e *Election) EndLease(why string) {
	n := e.Holder()
	if n == nil {
		return
	}
	e.journal.Note("lease-lost", n.Name, "fence %d: %s", e.stored.Lease.Fence, why)
	e.stored.Lease = nil
	e.journal.SaveCluster()
	e.roster.Touch(n)
	e.hooks.LeaseChanged(n)
}

// candidate returns the control plane that has gone longest without a lease.
func (e *Election) candidate() (next *membership.Node) {
	for _, n := range e.roster.Infra() {
		if e.mayLease(n) && (next == nil || n.LastFence < next.LastFence) {
			next = n
		}
	}
	return next
}

func (e *Election) mayLease(n *membership.Node) bool {
	switch {
	case !n.Plays(manifests.ControlPlane), n.Committed, e.Holds(n), !n.Live(), e.hooks.Barred(n):
		return false
	case n.Leaving != nil, e.roster.Wiped(), e.held != "":
		return false
	case !e.Formed():
		return len(e.roster.EtcdMembers()) == e.roster.Spec().Etcd && e.UnreadyEtcd() == nil
	}
	// One that has begun to join may be the vote that etcd lacks, so it cannot
	// be made to wait for an API server. The others must not stand in its way.
	return e.HalfJoined(n) || e.roster.Serving() && !e.hooks.Paused()
}

// EtcdFixed reports whether the members of an etcd that kubeadm does not run have been told of each other.
func (e *Election) EtcdFixed() bool {
	return e.Formed() || e.stored.EtcdBegun || len(e.roster.EtcdMembers()) >= e.roster.Spec().Etcd
}

// UnreadyEtcd names those of the members that an init must wait for.
func (e *Election) UnreadyEtcd() (names []string) {
	for _, n := range e.roster.EtcdMembers() {
		if !n.EtcdReady || !n.Live() || e.Restoring() && !n.Late && !n.Fetched {
			names = append(names, n.Name)
		}
	}
	return names
}

// Withdraw precedes n's removal. Before the init, the other members of its etcd keep
// that for a replacement to join. Once none is left, the next found another.
func (e *Election) Withdraw(n *membership.Node) {
	if e.Holds(n) {
		e.EndLease("its holder was removed")
	}
	if n.Member && !e.Formed() && e.EtcdFixed() {
		e.stored.EtcdBegun = len(e.roster.EtcdMembers()) > 1
		e.journal.SaveCluster()
		e.EndLease("etcd's members have changed")
	}
}

// Waiting says what a cluster that has not formed waits for.
func (e *Election) Waiting() string {
	if n := e.Holder(); n != nil {
		return fmt.Sprintf("waiting while %s runs kubeadm init", n.Name)
	}
	if e.held != "" {
		return e.held
	}
	if have, want := len(e.roster.EtcdMembers()), e.roster.Spec().Etcd; have < want {
		return fmt.Sprintf("waiting for etcd's machines, of which %d of %d have enrolled", have, want)
	}
	if names := e.UnreadyEtcd(); names != nil {
		return "waiting for etcd to be ready on " + strings.Join(names, ", ")
	}
	return "waiting for a control plane to enrol"
}
