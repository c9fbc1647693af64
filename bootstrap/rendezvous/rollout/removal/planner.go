// Package removal takes machines out of the cluster. Its steps are stored, so
// it goes on without the command that began it.
package removal

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/revocation"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/manifests"
)

// Planner is the rollout.Planner of kiln node remove.
type Planner struct {
	core         *rollout.Core
	roster       *membership.Roster
	admission    *admission.Admission
	certificates *revocation.Registry
	leaving      membership.Subset
	Revoked      *Revoked
}

// Load goes on with the removals that the records hold.
func Load(core *rollout.Core, a *admission.Admission, certificates *revocation.Registry, records map[string][]byte) (*Planner, error) {
	revoked := &Revoked{core, a.Revocations, map[string]remnant{}}
	return &Planner{core, core.Roster, a, certificates, core.Roster.Subset(func(n *membership.Node) bool { return n.Leaving != nil }), revoked}, revoked.load(records)
}

// steps lists what the removal of n takes.
func (p *Planner) steps(n *membership.Node) (steps []protocol.RemovalStep) {
	formed := p.core.Election.Formed()
	if formed && n.InKubernetes() {
		steps = append(steps, protocol.RemovalDrain)
	}
	// A join that was never committed may have left a member too.
	if formed && (n.Member || p.roster.Spec().Etcd == 0 && n.Plays(manifests.ControlPlane)) {
		steps = append(steps, protocol.RemovalEtcd)
	}
	steps = append(steps, protocol.RemovalWipe)
	if formed && n.InKubernetes() {
		steps = append(steps, protocol.RemovalDelete)
	}
	return steps
}

func (p *Planner) enter(n *membership.Node, step protocol.RemovalStep) {
	was := cmp.Or(n.Leaving, &membership.RemovalStep{})
	n.Leaving = &membership.RemovalStep{Step: step, Number: p.core.NextNumber(), Force: was.Force, Wiped: was.Wiped, Silent: n.Silent}
	p.leaving[n.Name] = n
	p.roster.Save(n)
	p.roster.WakeInfra()
}

func (p *Planner) finish(n *membership.Node) {
	steps := p.steps(n)
	switch next := slices.Index(steps, n.Leaving.Step) + 1; {
	case n.RemovalAt(protocol.RemovalUncordon):
		p.keep(n)
	case n.RemovalAt(protocol.RemovalForget) && n.Leaving.Claimed:
		// It keeps the name until its successor next asks, so that no other machine can slip in.
		n.Cleared = !n.Live()
		p.keep(n)
	case n.RemovalAt(protocol.RemovalForget):
		// Its key is not shut out: a machine that was only away enrols again, and loses nothing.
		p.core.Journal.Note("forgotten", n.Name, "it was gone for longer than its role's forgetAfter")
		p.core.Evict(n)
	case next < len(steps):
		p.enter(n, steps[next])
	default:
		p.admission.Vacate(n)
		p.Depart(n, protocol.CodeWipe)
	}
}

func (p *Planner) keep(n *membership.Node) {
	n.Leaving = nil
	delete(p.leaving, n.Name)
	p.roster.Save(n)
	p.roster.WakeInfra()
}

// Depart shuts n out at once. Whenever it calls, it is answered with its fate.
func (p *Planner) Depart(n *membership.Node, fate protocol.Code) {
	d := admission.Departure{Name: n.Name, Fate: fate, Number: p.core.NextNumber(), Wiped: n.Leaving != nil && n.Leaving.Wiped}
	p.core.Evict(n)
	p.admission.Revocations.Depart(n.Key, d)
	p.certificates.Node(n, d.Wiped)
	p.core.Journal.Note("removed", n.Name, "key %s, wiped: %t", membership.ShortKey(n.Key), d.Wiped)
	if p.roster.Wiped() {
		p.core.Tasks.Drop(n.Name)
	}
}

// Abandon is for records that come from a backup. A removal may have been
// cancelled since, or a replacement have taken the name.
func (p *Planner) Abandon() {
	p.Revoked.abandon()
	for _, n := range p.underWay() {
		if n.RemovalAt(protocol.RemovalDrain, protocol.RemovalUncordon) {
			p.enter(n, protocol.RemovalUncordon)
			n.Leaving.Restored = true
		} else {
			p.keep(n)
		}
	}
}

// underWay puts operators' removals first, and then the oldest.
func (p *Planner) underWay() []*membership.Node {
	// A wave of lost workers must not fill the batch.
	rank := map[protocol.RemovalStep]int{protocol.RemovalForget: 1}
	return slices.SortedFunc(maps.Values(p.leaving), func(a, b *membership.Node) int {
		return cmp.Or(rank[a.Leaving.Step]-rank[b.Leaving.Step], cmp.Compare(a.Leaving.Number, b.Leaving.Number))
	})
}

// Holds implements rollout.Planner. The removal of a dead worker takes nothing away.
func (p *Planner) Holds(scope rollout.Scope) *rollout.Conflict {
	if scope&rollout.Members == 0 {
		return nil
	}
	for _, n := range p.underWay() {
		if n.HoldsKeys() || !n.Silent {
			return &rollout.Conflict{What: n.Name + " is being removed", Remedy: "wait for that"}
		}
	}
	return nil
}

// Disrupts implements rollout.Planner. The gate knows by itself of a machine that does not come back.
func (*Planner) Disrupts(*membership.Node) bool { return false }

// Instruct implements rollout.Planner. A machine learns that it is to wipe itself from an error, in place of its desired state.
func (*Planner) Instruct(*membership.Node, *protocol.DesiredState) {}

// Jobs implements rollout.Planner.
func (p *Planner) Jobs() (jobs []rollout.Job) {
	for _, n := range p.underWay() {
		if r := n.Leaving; r.Step != protocol.RemovalWipe && len(jobs) < rollout.MaxBatch {
			jobs = append(jobs, rollout.Job{
				ID:     r.Number,
				Send:   func(d *protocol.DesiredState) { send(n, d) },
				Settle: func(now time.Time, result rollout.Result) { p.settle(now, n, cmp.Or(result.Failure, result.Waiting)) },
			})
		}
	}
	return append(jobs, p.Revoked.jobs()...)
}

func send(n *membership.Node, d *protocol.DesiredState) {
	r := n.Leaving
	if r.Restored {
		// The cordon may be an operator's. Nodes of the first release lift any at RemovalUncordon, but only Kiln's at this.
		d.UpgradeJobs = append(d.UpgradeJobs, protocol.UpgradeJob{ID: r.Number, Step: protocol.UpgradeUncordon, Name: n.Name})
		return
	}
	d.Removals = append(d.Removals, protocol.Removal{ID: r.Number, Step: r.Step, Name: n.Name, Address: n.Address, Force: r.Force, Silent: r.Silent})
}

func (p *Planner) settle(now time.Time, n *membership.Node, waiting string) {
	// A drain can take hours, so the gate is asked again before an API server or a vote goes.
	if waiting == "" && n.RemovalAt(protocol.RemovalDrain) && n.HoldsKeys() {
		waiting = p.core.Gate.Obstacles(n, rollout.Remove)
	}
	if waiting == "" && n.RemovalAt(protocol.RemovalDrain) && n.Seated {
		waiting = "waiting for its member of the rendezvous to leave"
	}
	switch {
	case waiting == "":
		p.finish(n)
	case n.RemovalAt(protocol.RemovalForget):
		n.Spared = now
		p.keep(n)
	default:
		p.core.Journal.Show(&n.Leaving.Waiting, waiting)
	}
}

// Wiped takes the last word of a machine that was told to wipe itself.
func (p *Planner) Wiped(key string) error {
	switch n, d := p.roster.WithKey(key), p.admission.Revocations.Departure(key); {
	case n != nil && p.roster.Wiped():
		n.Leaving = &membership.RemovalStep{Wiped: true}
		p.Depart(n, protocol.CodeWipe)
	case n != nil && n.Dismissed():
		n.Leaving.Wiped = true
		p.roster.Save(n)
		if n.RemovalAt(protocol.RemovalWipe) {
			p.finish(n)
		}
	case d.Fate != protocol.CodeWipe:
		return protocol.Refusef("this machine was not told to wipe itself")
	case !d.Wiped:
		d.Wiped = true
		p.admission.Revocations.Depart(key, d)
		p.core.Journal.Note("wiped", d.Name, "key %s came back after its removal", membership.ShortKey(key))
		// Its kubelet may have registered before the machine learnt of its removal.
		if p.roster.Named(d.Name) == nil && p.core.Election.Formed() && !p.roster.Wiped() {
			p.core.Tasks.DeleteGhost(d.Name)
		}
	}
	return nil
}

// Tick implements rollout.Planner. It goes on without the machines that are silent.
func (p *Planner) Tick(now time.Time) {
	p.Revoked.tick()
	for _, n := range p.leaving {
		if n.Leaving.Silent != n.Silent {
			n.Leaving.Silent = n.Silent
			p.roster.WakeInfra()
		}
	}
	due := p.roster.Select(func(n *membership.Node) bool {
		return n.Silent && (p.roster.Wiped() || n.RemovalAt(protocol.RemovalWipe) || p.forgettable(now, n) || p.claimed(now, n))
	})
	// A departure writes several records.
	for _, n := range due[:min(len(due), rollout.PerTick/2)] {
		switch {
		case p.roster.Wiped():
			p.Depart(n, protocol.CodeWipe)
		case n.Leaving != nil:
			p.finish(n)
		default:
			claimed := p.claimed(now, n)
			p.enter(n, protocol.RemovalForget)
			n.Leaving.Claimed = claimed
			p.roster.Save(n)
		}
	}
}

// forgettable reports whether to ask the cluster if a silent worker is gone. The
// manifest allows forgetAfter only for a role that runs nothing else.
func (p *Planner) forgettable(now time.Time, n *membership.Node) bool {
	spec := p.roster.Spec()
	if spec.Declares(n.Name) || n.Leaving != nil || now.Sub(n.Claimed) < claimLife || !p.roster.Serving() {
		return false
	}
	patience := spec.Manifest.Roles[n.Role].Patience()
	return patience > 0 && now.Sub(n.Seen) >= patience && now.Sub(n.Spared) >= patience
}

const (
	// claimLife is several of a refused machine's pauses.
	claimLife = time.Minute
	// askAgain is the pause after the cluster has vouched for a worker whose name is claimed.
	askAgain = 15 * time.Second
)

// claimed reports whether to ask the cluster if a silent worker is gone, for a successor that waits.
func (p *Planner) claimed(now time.Time, n *membership.Node) bool {
	return now.Sub(n.Claimed) < claimLife && !n.Cleared && n.Leaving == nil && now.Sub(n.Spared) >= askAgain && p.roster.Serving()
}
