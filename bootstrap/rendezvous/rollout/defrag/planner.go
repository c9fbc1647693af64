// Package defrag has etcd's members defragment themselves, one at a time, for kiln etcd defrag.
package defrag

import (
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
)

const record = "defrag"

// stored is the last run.
type stored struct {
	Run uint64 `json:"run"`
	// Left are the members to come. The first has the step of that Number, unless that is zero, and had Before bytes.
	Left    []string                `json:"left,omitempty"`
	Number  uint64                  `json:"number,omitempty"`
	Before  int64                   `json:"before,omitempty"`
	Done    []protocol.Defragmented `json:"done,omitempty"`
	Failure string                  `json:"failure,omitempty"`
}

// Planner is the rollout.Planner of kiln etcd defrag. It never waits for long, so there is nothing to cancel.
type Planner struct {
	core   *rollout.Core
	roster *membership.Roster
	stored stored
}

// Load goes on from stored records.
func Load(core *rollout.Core, records map[string][]byte) (*Planner, error) {
	p := &Planner{core: core, roster: core.Roster}
	return p, journal.Read(records, record, &p.stored)
}

func (p *Planner) save() {
	p.core.Journal.Put(record, &p.stored)
	p.roster.WakeInfra()
}

func (p *Planner) fail(why string) {
	p.core.Journal.Note("defrag-failed", "", "%s", why)
	p.stored.Left, p.stored.Number, p.stored.Failure = nil, 0, why
	p.save()
}

// Abandon is for records that come from a backup.
func (p *Planner) Abandon() {
	if len(p.stored.Left) > 0 {
		p.fail("a backup was restored")
	}
}

// Request begins a run, unless it is a dry run or one is under way, and says where that stands.
func (p *Planner) Request(r protocol.DefragRequest) (protocol.DefragPlan, error) {
	s := p.stored
	if len(s.Left) == 0 && (r.Run == 0 || r.Run > s.Run) {
		members := p.roster.InfraWhere(p.roster.Votes)
		if err := p.check(members); err != nil {
			return protocol.DefragPlan{}, err
		}
		s = stored{Run: s.Run + 1}
		// The leader goes last, so that the lead moves once.
		for _, leader := range []bool{false, true} {
			for _, n := range members {
				if n.Etcd.Leader == leader && answers(n) {
					s.Left = append(s.Left, n.Name)
				}
			}
		}
		if !r.DryRun {
			p.stored = s
			p.save()
		}
	}
	plan := protocol.DefragPlan{Run: s.Run, Steps: []string{}, Members: s.Done, Failure: s.Failure, Done: len(s.Left) == 0}
	for _, name := range s.Left {
		plan.Steps = append(plan.Steps, "defragment the member on "+name)
	}
	if len(p.stored.Left) > 0 {
		plan.Progress = s.Left[0] + ": defragmenting"
	}
	if _, voters := p.core.Gate.Voters(); voters < 3 && !plan.Done {
		plan.Notes = []string{"With fewer than three members, the API stalls while one is defragmented."}
	}
	return plan, nil
}

func answers(n *membership.Node) bool { return n.Live() && n.Etcd.ID != "" }

// unheard is true just after a start of the rendezvous.
func unheard(n *membership.Node) bool { return !n.Silent && n.Reported.IsZero() }

func (p *Planner) check(members []*membership.Node) error {
	conflict := p.core.Conflict(p, rollout.Members)
	switch old := slices.IndexFunc(members, func(n *membership.Node) bool { return n.Level == 0 }); {
	case !p.core.Election.Formed() || len(members) == 0:
		return protocol.Refusef("the cluster has no etcd yet; kiln status says what it waits for")
	case slices.ContainsFunc(members, unheard):
		return protocol.Errorf(protocol.CodeRetry, "the rendezvous has yet to hear from etcd's machines; try again in a moment")
	case old >= 0:
		return protocol.Refusef("%s runs an image of an older Kiln, which cannot defragment etcd; kiln upgrade brings that", members[old].Name)
	case p.roster.EtcdFull():
		return nil
	case conflict != nil:
		return protocol.Refusef("%s; %s", conflict.What, conflict.Remedy)
	}
	if why := p.obstacle(); why != "" {
		return protocol.Refusef("%s, and a member is defragmented only while all are healthy", why)
	}
	return nil
}

// obstacle asks only after etcd, unlike the gate, so that this works while API servers are down.
func (p *Planner) obstacle() string {
	for _, n := range p.roster.InfraWhere(p.roster.Votes) {
		switch {
		case n.Silent:
			return n.Name + " is silent"
		case p.core.Gate.Disrupted(n):
			return n.Name + " is being restarted"
		case !answers(n) || n.Etcd.Error != "":
			return rollout.WithCause("the member on "+n.Name+" is not healthy", n.Etcd.Error)
		}
	}
	return ""
}

// Tick implements rollout.Planner.
func (p *Planner) Tick(time.Time) {
	s := &p.stored
	if len(s.Left) == 0 || slices.ContainsFunc(p.roster.InfraWhere(p.roster.Votes), unheard) {
		return
	}
	switch n := p.roster.Named(s.Left[0]); {
	case n == nil || n.Silent || !p.roster.Votes(n) || n.Level == 0:
		p.fail(s.Left[0] + " has gone")
	// The machine asks the other members itself, and waits for one that is restarting.
	case s.Number == 0:
		s.Number, s.Before = p.core.NextNumber(), n.Etcd.Size
		p.save()
	}
}

// Report takes a node's word on its step.
func (p *Planner) Report(n *membership.Node, r protocol.DefragReport) {
	switch s := &p.stored; {
	case !p.Disrupts(n) || r.ID != s.Number:
	case r.Failure != "":
		p.fail(n.Name + ": " + r.Failure)
	default:
		p.core.Journal.Note("defragmented", n.Name, "from %d to %d bytes", s.Before, n.Etcd.Size)
		s.Done = append(s.Done, protocol.Defragmented{Name: n.Name, Before: s.Before, After: n.Etcd.Size})
		s.Left, s.Number = s.Left[1:], 0
		p.save()
	}
}

// Instruct implements rollout.Planner.
func (p *Planner) Instruct(n *membership.Node, d *protocol.DesiredState) {
	if p.stored.Number != 0 && p.roster.Votes(n) {
		d.Defrag = &protocol.DefragStep{ID: p.stored.Number, Name: p.stored.Left[0]}
	}
}

// Jobs implements rollout.Planner.
func (*Planner) Jobs() []rollout.Job { return nil }

// Holds implements rollout.Planner.
func (p *Planner) Holds(scope rollout.Scope) *rollout.Conflict {
	if len(p.stored.Left) == 0 || scope&rollout.Members == 0 {
		return nil
	}
	return &rollout.Conflict{What: "etcd is being defragmented", Remedy: "wait for that"}
}

// Disrupts implements rollout.Planner.
func (p *Planner) Disrupts(n *membership.Node) bool {
	return p.stored.Number != 0 && p.stored.Left[0] == n.Name
}
