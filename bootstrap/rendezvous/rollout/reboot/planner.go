// Package reboot restarts a machine: it drains it, asks the gate, waits for it to
// be ready again, and uncordons it. Its steps are stored with the node.
package reboot

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
)

// The steps, in their order.
const (
	drain    = "drain"
	gate     = "gate"
	restart  = "restart"
	start    = "start"
	uncordon = "uncordon"
)

// patience is how long a machine that has booted may take to be ready.
const patience = 5 * time.Minute

// Planner is the rollout.Planner of kiln node reboot.
type Planner struct {
	core   *rollout.Core
	roster *membership.Roster
	active membership.Subset
}

// New goes on with the reboots that the nodes' records hold.
func New(core *rollout.Core) *Planner {
	return &Planner{core, core.Roster, core.Roster.Subset(func(n *membership.Node) bool { return n.Rebooting != nil })}
}

func (p *Planner) underWay() []*membership.Node {
	return slices.SortedFunc(maps.Values(p.active), membership.ByName)
}

func at(n *membership.Node, steps ...string) bool {
	return n.Rebooting != nil && slices.Contains(steps, n.Rebooting.Step)
}

func (p *Planner) enter(n *membership.Node, step string) {
	n.Rebooting.Step, n.Rebooting.Number, n.Rebooting.Waiting = step, p.core.NextNumber(), ""
	p.active[n.Name] = n
	p.roster.Save(n)
	p.roster.WakeInfra()
}

// release ends n's reboot, by way of an uncordon if it may have cordoned it.
func (p *Planner) release(n *membership.Node) {
	if n.Rebooting.Cordoned {
		p.enter(n, uncordon)
	} else {
		p.end(n)
	}
}

func (p *Planner) end(n *membership.Node) {
	n.Rebooting = nil
	delete(p.active, n.Name)
	p.roster.Save(n)
	p.roster.WakeInfra()
}

// Abandon is for records that come from a backup, since when a reboot may have been cancelled.
func (p *Planner) Abandon() {
	for _, n := range p.underWay() {
		p.release(n)
	}
}

// Tick implements rollout.Planner.
func (p *Planner) Tick(now time.Time) {
	for _, n := range p.underWay() {
		switch r := n.Rebooting; {
		// The cordon is the removal's now.
		case n.Leaving != nil:
			p.end(n)
		case at(n, drain, gate, restart) && n.BootID != r.BootID:
			p.core.Journal.Note("rebooted", n.Name, "")
			r.Booted = now
			p.enter(n, start)
		case at(n, drain) && r.Stuck != stuck(n):
			r.Stuck = stuck(n)
			p.roster.WakeInfra()
		case at(n, gate):
			// A drain can take hours, so the gate is asked again.
			if p.core.Journal.Show(&r.Waiting, p.obstacles(n, r.Ungated)); r.Waiting == "" {
				p.enter(n, restart)
			}
		// Without an API server, only the machines that run one can hope to be ready.
		case at(n, start) && (unready(n) == "" || now.Sub(r.Booted) >= patience || r.Ungated && !n.HoldsKeys() && n.InKubernetes() && !p.roster.Serving()):
			p.release(n)
		}
	}
}

// stuck reports whether nobody may be there to end n's pods.
func stuck(n *membership.Node) bool { return n.Silent || n.ShownPhase() != protocol.PhaseReady }

func unready(n *membership.Node) string {
	switch {
	case !n.Live():
		return "it does not report"
	case n.Phase != protocol.PhaseReady:
		return cmp.Or(n.Error, n.Detail, "it is "+string(n.Phase))
	case n.ControlPlane() && !n.Serving:
		return "its API server is not ready"
	case n.Held != "":
		return "a program that it needs is down"
	case n.Member && !n.EtcdReady:
		return "its etcd is not healthy"
	}
	return ""
}

func (p *Planner) obstacles(n *membership.Node, ungated bool) string {
	switch {
	case ungated:
		return ""
	case n.Changing != nil:
		return "kiln apply is changing " + n.Name
	}
	return p.core.Gate.Obstacles(n, rollout.Reboot)
}

// Holds implements rollout.Planner.
func (p *Planner) Holds(scope rollout.Scope) *rollout.Conflict {
	for _, n := range p.underWay() {
		// An uncordon that waits for the API is in the way only of an upgrade, whose cordon it could lift.
		if scope&rollout.Members != 0 && (!at(n, uncordon) || scope&rollout.Settings != 0) {
			return &rollout.Conflict{What: n.Name + " is being rebooted", Remedy: "wait for that, or run kiln node reboot " + n.Name + " --cancel"}
		}
	}
	return nil
}

// Disrupts implements rollout.Planner. Once n has booted, the gate goes by its reports.
func (*Planner) Disrupts(n *membership.Node) bool { return at(n, restart) }

// Instruct implements rollout.Planner.
func (*Planner) Instruct(n *membership.Node, d *protocol.DesiredState) {
	if at(n, restart) {
		d.Reboot = &protocol.Reboot{BootID: n.Rebooting.BootID, Ungated: n.Rebooting.Ungated}
	}
}

// Jobs implements rollout.Planner. They are an upgrade's, which control planes of any release can do.
func (p *Planner) Jobs() (jobs []rollout.Job) {
	for _, n := range p.underWay() {
		r := n.Rebooting
		job := protocol.UpgradeJob{ID: r.Number, Step: protocol.UpgradeUncordon, Name: n.Name}
		if at(n, drain) {
			job.Step, job.Force, job.Silent = protocol.UpgradeDrain, r.Force, r.Stuck
		} else if !at(n, uncordon) {
			continue
		}
		jobs = append(jobs, rollout.Job{
			ID:   r.Number,
			Send: func(d *protocol.DesiredState) { d.UpgradeJobs = append(d.UpgradeJobs, job) },
			Settle: func(_ time.Time, result rollout.Result) {
				switch p.core.Journal.Show(&r.Waiting, cmp.Or(result.Failure, result.Waiting)); {
				case r.Waiting != "":
				case at(n, drain):
					p.enter(n, gate)
				default:
					p.end(n)
				}
			},
		})
	}
	return jobs
}

// Progress says what n's reboot is at, if it has begun.
func (p *Planner) Progress(n *membership.Node) string {
	switch {
	case n.Rebooting == nil:
		return ""
	case at(n, gate):
		return rollout.WithCause("waiting until it may go down", n.Rebooting.Waiting)
	case at(n, restart):
		return rollout.WithCause("restarting", n.Error)
	case at(n, start):
		return rollout.WithCause("starting", unready(n))
	}
	text := n.Rebooting.Step + "ing"
	if p.core.Executor.Node() == nil {
		return text + ": waiting for an API server to be ready"
	}
	return rollout.WithCause(text, n.Rebooting.Waiting)
}
