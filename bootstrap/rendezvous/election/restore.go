package election

import (
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
)

// QuietPeriod is how long the lost machines must have been silent before a
// restore begins. One that lives calls at least every 15 s.
const QuietPeriod = 20 * time.Second

// Restart makes the next init start from the snapshot. Without one it only skips the fences
// that may have been given out since the backup, of which there are fewer than one a second.
func (e *Election) Restart(now time.Time, snapshot *protocol.Restore) {
	e.stored.Fence = max(e.stored.Fence, uint64(now.Unix()))
	if snapshot != nil {
		snapshot.Token = fmt.Sprint("kiln-restore-", e.stored.Fence)
		*e.stored = Stored{Fence: e.stored.Fence, Restore: snapshot}
	}
	e.journal.SaveCluster()
}

// Restoring reports whether the cluster exists only as a snapshot.
func (e *Election) Restoring() bool { return e.stored.Restore != nil && !e.Formed() }

// Snapshot is the one that the cluster was last restored from, or nil.
func (e *Election) Snapshot() *protocol.Restore { return e.stored.Restore }

// HearLost answers a control plane or etcd machine of the cluster that a restore has replaced.
// The restore is put off while that machine lives, since there would be two clusters.
func (e *Election) HearLost(now time.Time, name string) error {
	if e.Restoring() {
		e.heldUntil = now.Add(QuietPeriod)
		e.setHeld(name + " of the old cluster still runs: power it off or, if only the rendezvous was lost, run kiln restore --rendezvous-only")
	}
	return e.AnswerLost()
}

// AnswerLost is HearLost's answer alone.
func (e *Election) AnswerLost() error {
	if e.Restoring() {
		// The restore may be a mistake, and this the cluster that should live.
		return protocol.Refusef("the cluster is being restored from a backup, which waits until this machine is off")
	}
	return protocol.Errorf(protocol.CodeHalt, "the cluster was restored from a backup without this machine")
}

// Replaced reports whether a fence is one of the cluster that a restore has replaced.
func (e *Election) Replaced(fence uint64) bool {
	return fence != 0 && e.stored.Restore != nil && (!e.Formed() || fence < e.stored.Founding)
}

func (e *Election) setHeld(why string) {
	if e.held != why {
		e.journal.Show(&e.held, why)
		e.roster.WakeInfra()
	}
}

// MayFetch returns the snapshot, if n is to start an etcd from it.
func (e *Election) MayFetch(n *membership.Node, p protocol.Piece) (protocol.Restore, error) {
	if !e.Restoring() || !slices.Contains(e.restorers(), n) {
		return protocol.Restore{}, protocol.Refusef("%s has no etcd to restore", n.Name)
	}
	if e.held != "" {
		// An old API server would write to a new member at an old address.
		return protocol.Restore{}, protocol.Errorf(protocol.CodeRetry, "%s", e.held)
	}
	r := *e.stored.Restore
	if p.ID != r.ID || p.Offset < 0 || p.Offset >= r.Size || p.Offset%protocol.PieceSize != 0 {
		return r, protocol.Invalidf("the snapshot that is being restored has no such piece")
	}
	if p.Offset+protocol.PieceSize >= r.Size && !n.Fetched {
		n.Fetched = true
		e.roster.Save(n)
		e.journal.Note("snapshot", n.Name, "fetched, to restore from")
	}
	return r, nil
}

func (e *Election) restorers() []*membership.Node {
	switch separate := e.roster.Spec().Etcd > 0; {
	case separate && e.EtcdFixed():
		return e.roster.InfraWhere(func(n *membership.Node) bool { return n.Member && !n.Late })
	case !separate:
		return e.roster.InfraWhere(e.Holds)
	}
	return nil
}

// startsEmpty reports whether an init lacks the snapshot. The old workers must never join such a cluster.
func (e *Election) startsEmpty() bool {
	if !e.Restoring() {
		return false
	}
	restorers := e.restorers()
	return len(restorers) == 0 || slices.ContainsFunc(restorers, func(n *membership.Node) bool { return !n.Fetched })
}
