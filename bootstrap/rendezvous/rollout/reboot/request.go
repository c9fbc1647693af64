package reboot

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/manifests"
)

// Request begins a reboot, unless it is a dry run, and says what is left of it.
// Asking again can only make it more forceful, or cancel it.
func (p *Planner) Request(r protocol.RebootRequest) (protocol.RebootPlan, error) {
	n := p.roster.Named(r.Name)
	if n == nil {
		return protocol.RebootPlan{}, membership.Unknown(r.Name)
	}
	plan := protocol.RebootPlan{Name: n.Name, BootID: cmp.Or(r.BootID, n.BootID), Steps: []string{}}
	switch booted := plan.BootID != n.BootID; {
	case r.Cancel:
		return p.cancel(n, plan, r.DryRun), nil
	case booted && n.Rebooting == nil:
		plan.Done, plan.Unready = true, unready(n)
		return plan, nil
	// This one only follows.
	case booted, r.DryRun && r.BootID != "":
	// One that has booted in vain can be rebooted again with Now.
	case at(n, start, uncordon) && n.BootID != n.Rebooting.BootID && !r.Now:
		plan.BootID = n.Rebooting.BootID
	default:
		next, err := p.decide(n, r)
		if err != nil {
			return plan, err
		}
		p.describe(n, next, &plan)
		if old := n.Rebooting; !r.DryRun && (old == nil || next != *old) {
			n.Rebooting = &next
			p.enter(n, next.Step)
		}
	}
	plan.Progress = p.Progress(n)
	return plan, nil
}

// decide returns the step that n is to be at.
func (p *Planner) decide(n *membership.Node, r protocol.RebootRequest) (next membership.RebootStep, err error) {
	fresh := !at(n, drain, gate, restart)
	if n.Rebooting != nil {
		next = *n.Rebooting
	}
	if fresh {
		if err := p.check(n, r.Now); err != nil {
			return next, err
		}
		next = membership.RebootStep{Step: drain, BootID: n.BootID, Cordoned: next.Cordoned}
	}
	// A drain that was agreed to is never left out because the API has gone since.
	consents := r.DryRun || r.Undrained
	down := !p.roster.Serving()
	next.Force = next.Force || r.Force
	next.Ungated = next.Ungated || r.Now || down && consents && (next.Force || n.HoldsKeys() || !n.Committed)
	switch undrainable := down || p.roster.EtcdFull(); {
	case next.Step != drain:
	case r.Now, !n.Committed || !n.InKubernetes(), undrainable && consents && (next.Force || n.HoldsKeys()):
		next.Step = gate
	case undrainable && fresh && r.DryRun:
		return next, protocol.Refusef("%s cannot be drained, since the API is down or takes no writes, and its pods may not start again until that is mended; --force reboots it all the same", n.Name)
	default:
		next.Cordoned = true
	}
	if why := p.obstacles(n, next.Ungated); why != "" && fresh {
		return next, protocol.Refusef("%s may not go down now: %s; --now reboots it all the same", n.Name, why)
	}
	return next, nil
}

func (p *Planner) check(n *membership.Node, now bool) error {
	unheard := func(other *membership.Node) bool {
		return (other == n || other.HoldsKeys()) && !other.Silent && other.Reported.IsZero()
	}
	conflict := cmp.Or(p.core.Conflict(p, rollout.Members), p.Holds(rollout.Members))
	switch {
	case n.Silent:
		return protocol.Refusef("%s is silent, so it cannot be told to reboot; restart it by its console or its power", n.Name)
	case unheard(n), !now && slices.ContainsFunc(p.roster.Infra(), unheard):
		return protocol.Errorf(protocol.CodeRetry, "the rendezvous has yet to hear from the machines; try again in a moment")
	case n.Level == 0:
		return protocol.Refusef("%s runs an image of an older Kiln, which cannot be told to reboot; kiln upgrade brings that", n.Name)
	case n.Leaving != nil || p.roster.Wiped():
		return protocol.Refusef("%s is being removed", n.Name)
	case conflict != nil && !now:
		return protocol.Refusef("%s; %s. --now reboots %s all the same", conflict.What, conflict.Remedy, n.Name)
	}
	return nil
}

func (p *Planner) describe(n *membership.Node, r membership.RebootStep, plan *protocol.RebootPlan) {
	add := func(to *[]string, holds bool, text string) {
		if holds {
			*to = append(*to, text)
		}
	}
	drains := r.Step == drain
	plan.Undrained = !drains
	add(&plan.Steps, drains && r.Force, "cordon it and delete its pods, whatever their disruption budgets say")
	add(&plan.Steps, drains && !r.Force, "cordon it and evict its pods, as their disruption budgets allow; a pod that no controller owns is lost")
	add(&plan.Steps, n.HoldsKeys() && !r.Ungated, "make sure that all other control planes and etcd machines are healthy")
	add(&plan.Steps, true, "reboot it, and wait until it is ready")
	add(&plan.Steps, r.Cordoned, "uncordon it, unless you had cordoned it")

	_, voters := p.core.Gate.Voters()
	alone := n.ControlPlane() && len(p.roster.InfraWhere((*membership.Node).ControlPlane)) == 1
	add(&plan.Notes, n.InKubernetes() && !drains && !r.Cordoned, "It is not drained: its pods stop with it, and start again on it.")
	add(&plan.Notes, alone || p.roster.Votes(n) && voters < 3, "The cluster cannot do without it: the API is down until it is back. Pods on other nodes run on.")
	add(&plan.Notes, n.HoldsKeys() && r.Ungated && !alone, "The other control planes and etcd machines are not asked, so etcd may lack its quorum until it is back.")
	add(&plan.Notes, n.Plays(manifests.NFS), "It is the NFS server: all NFS volumes stall until it is back.")
	add(&plan.Notes, n.Booted.OnTrial, "It has yet to keep its new image, and will go back to the old one.")
}

func (p *Planner) cancel(n *membership.Node, plan protocol.RebootPlan, dryRun bool) protocol.RebootPlan {
	if at(n, restart, start) {
		plan.Notes = []string{"It has been told to reboot already, which this may not stop."}
	}
	if n.Rebooting != nil && !at(n, uncordon) && !dryRun {
		p.release(n)
	}
	if plan.Done = n.Rebooting == nil; !plan.Done {
		plan.Steps, plan.Progress = []string{"stop its reboot, and lift the cordon of that"}, p.Progress(n)
	}
	return plan
}
