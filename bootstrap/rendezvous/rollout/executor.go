package rollout

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
)

// Work that has no number is watched under IDs that NextNumber never reaches.
const (
	tasksJob = math.MaxUint64 - iota
	// AddonsJob is the ID of applying the add-ons.
	AddonsJob
)

const (
	// minPatience is well above the seconds between a sound executor's reports.
	minPatience = 30 * time.Second
	// maxDoublings bounds how long a job that every control plane waits for stays with one.
	maxDoublings = 4
)

// Executor chooses the control plane that does the work inside the cluster,
// and keeps it for as long as it gets that done.
type Executor struct {
	journal  *journal.Journal
	roster   *membership.Roster
	patience time.Duration

	node    *membership.Node
	watched map[uint64]*jobClock
}

type jobClock struct {
	// since is when the executor got the job, or zero before the next tick. heard is its last word on it.
	since, heard time.Time
	moves        int
}

// Node returns the control plane that does the jobs, or nil. It is never one that is
// leaving, which would remove itself, though the last that serves keeps the tasks.
func (e *Executor) Node() *membership.Node {
	if e.node == nil || e.node.Leaving != nil {
		return nil
	}
	return e.node
}

// Choose follows every event, and replaces an executor that has stopped serving or begun to leave.
func (e *Executor) Choose() {
	if e.node == nil || !eligible(e.node) {
		e.set(e.next())
	}
}

// Failed passes the work on from n, so that the next try is another control plane's.
func (e *Executor) Failed(n *membership.Node) {
	if n == e.node {
		e.set(e.next())
	}
}

func eligible(n *membership.Node) bool { return n.Serves() && n.Leaving == nil }

// next goes round the control planes by name, so that each gets its try.
func (e *Executor) next() (leaving *membership.Node) {
	all := e.roster.Infra()
	after := slices.Index(all, e.node) + 1
	for i := range all {
		switch n := all[(after+i)%len(all)]; {
		case eligible(n):
			return n
		case n.Serves() && !n.Dismissed():
			leaving = n
		}
	}
	return leaving
}

func (e *Executor) set(n *membership.Node) {
	if n == e.node {
		return
	}
	e.node = n
	for _, clock := range e.watched {
		clock.since = time.Time{}
	}
	e.roster.WakeInfra()
	e.journal.StatusChanged()
}

func (e *Executor) heard(now time.Time, from *membership.Node, id uint64) {
	if clock := e.watched[id]; clock != nil && from == e.node {
		clock.heard = now
	}
}

func (e *Executor) progressed(id uint64) { delete(e.watched, id) }

// watch moves the work when the executor says nothing of a job, or does not finish it. A report does not
// tell an error from a wait for a disruption budget, so each round in which none does better doubles the time.
func (e *Executor) watch(now time.Time, jobs []Job) {
	var stuck []Job
	watched, round := make(map[uint64]*jobClock, len(jobs)), max(len(e.roster.InfraWhere(eligible)), 1)
	for _, job := range jobs {
		clock := cmp.Or(e.watched[job.ID], &jobClock{})
		if watched[job.ID] = clock; clock.since.IsZero() {
			clock.since, clock.heard = now, now
		}
		allowed := e.patience + job.Takes
		if now.Sub(clock.heard) >= allowed || now.Sub(clock.since) >= allowed<<min(clock.moves/round, maxDoublings) {
			stuck = append(stuck, job)
		}
	}
	e.watched = watched
	next := e.next()
	if stuck == nil || e.node == nil || next == nil || next == e.node {
		return
	}
	e.journal.Note("failover", e.node.Name, "it has not got the cluster's work done, which goes to %s", next.Name)
	e.set(next)
	for _, job := range stuck {
		if watched[job.ID].moves++; job.Recall != nil {
			job.Recall()
		}
	}
}
