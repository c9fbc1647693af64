// Package rollout is what all operations on a running cluster share: one
// executor for work inside the cluster, one gate for taking a machine down, and
// one rule for which operations may be in progress together. What an operation
// does, and in which order, is the business of its Planner.
package rollout

import (
	"cmp"
	"container/list"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/election"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
)

// PerTick bounds the nodes that a planner changes at once, since the records of one event are one write.
const PerTick = 16

// Planner is one kind of operation. It asks Core.Conflict before it begins and
// Gate.Obstacles before each step that takes something down, numbers its steps
// with Core.NextNumber, and stores them, so that it goes on after a restart.
type Planner interface {
	// Tick gives out the steps that are due.
	Tick(now time.Time)
	// Instruct adds what n is to do to itself to its desired state.
	Instruct(n *membership.Node, d *protocol.DesiredState)
	// Jobs lists what is to be done inside the cluster.
	Jobs() []Job
	// Holds says whether the operation is in progress on any of the scope.
	Holds(Scope) *Conflict
	// Disrupts reports whether n has a step that may take its programs down.
	Disrupts(n *membership.Node) bool
}

// Scope is what an operation must have to itself.
type Scope uint8

// An upgrade needs both. An apply and a removal may meet, since each is the remedy when the other is stuck.
const (
	// Settings are the configuration and the versions that the machines run.
	Settings Scope = 1 << iota
	// Members is the set of live machines.
	Members
)

// Conflict is an operation in progress, and what an operator can do about it.
type Conflict struct{ What, Remedy string }

// Job is work for the executor. Any control plane can do it, also twice, so it is safe to move.
type Job struct {
	// ID is from NextNumber, so that a late result settles nothing newer.
	ID uint64
	// Takes is how long a sound executor may work at it without a word.
	Takes time.Duration
	// Send adds it to the executor's desired state, and Settle takes each result.
	// A job that travels another way has neither, and is only watched.
	Send   func(*protocol.DesiredState)
	Settle func(now time.Time, r Result)
	// Recall, if set, takes the job back from an executor that is stuck at it.
	Recall func()
}

// Result is how a step stands. With neither text, it is done.
type Result struct{ Waiting, Failure string }

// Stored is the core's share of the cluster's record.
type Stored struct {
	// Number is the last one given out.
	Number uint64 `json:"chore"`
}

// Core is what planners are built on.
type Core struct {
	Journal  *journal.Journal
	Roster   *membership.Roster
	Election *election.Election
	Executor *Executor
	Gate     *Gate
	Tasks    *Tasks

	stored   *Stored
	planners []Planner
	// wasBusy is what etcd's machines were last woken for.
	wasBusy bool
}

// New takes the time that a lease lasts without a heartbeat.
func New(j *journal.Journal, stored *Stored, roster *membership.Roster, e *election.Election, lease time.Duration) *Core {
	c := &Core{Journal: j, Roster: roster, Election: e, stored: stored}
	c.Executor = &Executor{journal: j, roster: roster, patience: max(lease/2, minPatience)}
	c.Gate = &Gate{c}
	c.Tasks = &Tasks{core: c, byName: map[string]*list.Element{}}
	return c
}

// Register adds planners. They are ticked in this order.
func (c *Core) Register(planners ...Planner) { c.planners = append(c.planners, planners...) }

// NextNumber sets a task or a step apart from all before it.
func (c *Core) NextNumber() uint64 {
	c.SkipTo(c.stored.Number + 1)
	return c.stored.Number
}

// SkipTo takes the numbers up to that one as given out.
func (c *Core) SkipTo(number uint64) {
	c.stored.Number = max(c.stored.Number, number)
	c.Journal.SaveCluster()
}

// Conflict returns another operation that is in progress on what p needs, or nil.
func (c *Core) Conflict(p Planner, needs Scope) *Conflict {
	for _, other := range c.planners {
		if other == p {
			continue
		}
		if conflict := other.Holds(needs); conflict != nil {
			return conflict
		}
	}
	return nil
}

func (c *Core) jobs() (all []Job) {
	for _, p := range c.planners {
		all = append(all, p.Jobs()...)
	}
	return all
}

// Tick replaces an executor that is stuck, and lets each operation go on.
func (c *Core) Tick(now time.Time) {
	c.Tasks.renewTokens(now)
	jobs := c.jobs()
	if c.Tasks.Len() > 0 {
		jobs = append(jobs, Job{ID: tasksJob})
	}
	c.Executor.watch(now, jobs)
	for _, p := range c.planners {
		p.Tick(now)
	}
}

func (c *Core) memberBusy() bool {
	return slices.ContainsFunc(c.Roster.Infra(), func(n *membership.Node) bool {
		return c.Roster.Votes(n) && (n.Leaving != nil || c.Gate.Disrupted(n))
	})
}

// AfterEvent chooses the executor, and has etcd's machines hear of a member's step as soon as that member does.
func (c *Core) AfterEvent() {
	c.Executor.Choose()
	if busy := c.memberBusy(); busy != c.wasBusy {
		c.wasBusy = busy
		c.Roster.WakeInfra()
	}
}

// Instruct adds n's own steps to its desired state, and to the executor's the tasks and jobs.
func (c *Core) Instruct(n *membership.Node, d *protocol.DesiredState) {
	for _, p := range c.planners {
		p.Instruct(n, d)
	}
	d.MemberBusy = c.Roster.Votes(n) && c.memberBusy()
	if n == c.Executor.node {
		d.Tasks = c.Tasks.batch()
	}
	if n != c.Executor.Node() {
		return
	}
	for _, job := range c.jobs() {
		if job.Send != nil {
			job.Send(d)
		}
	}
}

// Settle takes a job's result from any control plane, since a former executor
// may still finish it. One for a job that is over settles nothing.
func (c *Core) Settle(now time.Time, from *membership.Node, id uint64, r Result) error {
	jobs := c.jobs()
	i := slices.IndexFunc(jobs, func(job Job) bool { return job.ID == id && job.Settle != nil })
	switch {
	case i < 0:
		return nil
	case !from.ControlPlane():
		return protocol.Refusef("that step is not %s's to do", from.Name)
	case r.Failure != "":
		c.Executor.Failed(from)
	case r.Waiting != "":
		c.Executor.heard(now, from, id)
	default:
		c.Executor.progressed(id)
	}
	jobs[i].Settle(now, r)
	return nil
}

// Evict takes a node off the roster, and has the cluster forget it too.
func (c *Core) Evict(n *membership.Node) {
	c.Election.Withdraw(n)
	if votes := c.Roster.Votes(n); c.Election.Formed() && (n.InKubernetes() || votes) {
		t := c.Tasks.reset(n)
		t.Revoked, t.Voter = true, votes
	}
	c.Roster.Remove(n)
	if c.Executor.node == n {
		c.Executor.set(nil)
	}
}

// Batch is how many workers go at once: a tenth, unless the operator has said.
func Batch(asked, workers, most int) int { return cmp.Or(asked, min(max(workers/10, 1), most)) }

// Names keeps a list of thousands to a line.
func Names(nodes []*membership.Node) string {
	const most = 8
	var names []string
	for _, n := range nodes[:min(len(nodes), most)] {
		names = append(names, n.Name)
	}
	if len(nodes) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most-1], ", "), len(nodes)-most+1)
}

// WithCause adds what holds a step up, if anything does, to its description.
func WithCause(text, cause string) string {
	if cause == "" {
		return text
	}
	return text + ": " + cause
}
