package removal

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/manifests"
)

// Request begins a removal, unless it is a dry run, and says what is left of it.
// Asking again changes nothing but Force.
func (p *Planner) Request(r protocol.RemoveRequest) (protocol.RemovalPlan, error) {
	if r.All || p.roster.Wiped() {
		return p.removeAll(r)
	}
	n := p.roster.Named(r.Name)
	if n == nil || r.Key != "" && r.Key != n.Key {
		if plan, revoked, err := p.Revoked.request(r); revoked {
			return plan, err
		}
		return p.removedBefore(r)
	}
	if r.Cancel {
		return p.cancel(n, r)
	}
	steps := p.steps(n)
	if n.Leaving == nil || n.RemovalAt(protocol.RemovalUncordon, protocol.RemovalForget) {
		if err := p.check(n); err != nil || r.DryRun {
			return p.describe(n, steps, r.Force), err
		}
		p.enter(n, steps[0])
		n.Leaving.Force = false
		if p.core.Election.Holds(n) {
			p.core.Election.EndLease("its holder is being removed")
		}
		p.core.Executor.Choose()
	}
	if r.Force && !r.DryRun && !n.Leaving.Force {
		n.Leaving.Force = true
		p.enter(n, n.Leaving.Step)
	}
	plan := p.describe(n, steps[slices.Index(steps, n.Leaving.Step):], r.Force || n.Leaving.Force)
	plan.Progress = p.Progress(n)
	return plan, nil
}

func (p *Planner) check(n *membership.Node) error {
	if conflict := p.core.Conflict(p, rollout.Members); conflict != nil && !n.Silent && !n.Outsider() {
		return protocol.Refusef("%s, and meanwhile only a silent machine can be removed; %s", conflict.What, conflict.Remedy)
	}
	if p.core.Election.Restoring() && n.Committed {
		return protocol.Refusef("the cluster is being restored; remove %s once it runs", n.Name)
	}
	// One that has only to wipe itself is no part of Kubernetes or etcd.
	if why := p.core.Gate.Obstacles(n, rollout.Remove); why != "" && len(p.steps(n)) > 1 {
		return protocol.Refusef("%s", why)
	}
	return nil
}

func (p *Planner) describe(n *membership.Node, steps []protocol.RemovalStep, force bool) protocol.RemovalPlan {
	plan := protocol.RemovalPlan{Name: n.Name, Key: n.Key}
	_, voters := p.core.Gate.Voters()
	for _, step := range steps {
		var text string
		switch {
		case step == protocol.RemovalDrain && force:
			text = "cordon it and delete its pods, whatever their disruption budgets say"
		case step == protocol.RemovalDrain:
			text = "cordon it and evict its pods, as their disruption budgets allow; a pod that no controller owns is lost"
		case step == protocol.RemovalEtcd && p.roster.Votes(n):
			text = fmt.Sprintf("remove its etcd member, which leaves %d", voters-1)
			if voters <= 3 {
				plan.Notes = append(plan.Notes, "Until it is replaced, the loss of any other etcd member stops the cluster.")
			}
		case step == protocol.RemovalEtcd:
			text = "remove its etcd member, if its join has made one"
		case step == protocol.RemovalWipe && n.Silent:
			text = "leave the machine, which is silent; if it ever returns, it erases its data and powers off"
		case step == protocol.RemovalWipe:
			text = "erase its /var, /opt and /etc/kubernetes, with the volumes there, and power it off; homes and other mounted disks keep their data"
		default:
			text = "delete its Node"
		}
		plan.Steps = append(plan.Steps, text)
	}
	plan.Steps = append(plan.Steps, fmt.Sprintf("revoke the key %s, and free the name %s and the address %s", membership.ShortKey(n.Key), n.Name, n.Address))
	plan.Notes = append(plan.Notes, diskNotes(p.roster.Spec().Machine(n.Name, n.Role).Disks)...)
	if n.Plays(manifests.NFS) {
		plan.Notes = append(plan.Notes, "It is the NFS server: the files of all NFS volumes go with it.")
	}
	if n.HoldsKeys() && p.core.Election.Formed() {
		plan.Notes = append(plan.Notes, "A replacement waits for kiln node approve.")
	}
	return plan
}

// Progress says what n's removal is at, if it has begun.
func (p *Planner) Progress(n *membership.Node) string {
	if p.roster.Wiped() {
		return "wiping the machine"
	}
	if n.Leaving == nil {
		return ""
	}
	text := map[protocol.RemovalStep]string{
		protocol.RemovalDrain: "draining", protocol.RemovalEtcd: "removing its etcd member", protocol.RemovalWipe: "wiping the machine",
		protocol.RemovalDelete: "deleting its Node", protocol.RemovalUncordon: "uncordoning", protocol.RemovalForget: "forgetting it",
	}[n.Leaving.Step]
	if !n.RemovalAt(protocol.RemovalWipe) && p.core.Executor.Node() == nil {
		return text + ": waiting for an API server to be ready"
	}
	return rollout.WithCause(text, n.Leaving.Waiting)
}

func (p *Planner) cancel(n *membership.Node, r protocol.RemoveRequest) (protocol.RemovalPlan, error) {
	plan := protocol.RemovalPlan{Name: n.Name, Key: n.Key, Steps: []string{"uncordon it, and keep it"}}
	switch {
	case n.Leaving == nil:
		plan.Steps, plan.Done = []string{}, true
	case n.RemovalAt(protocol.RemovalForget) && n.Leaving.Claimed:
		return plan, protocol.Refusef("%s is silent, and a new machine is taking its place; power that one off to prevent it", n.Name)
	case n.RemovalAt(protocol.RemovalForget):
		return plan, protocol.Refusef("%s was gone for longer than its role's forgetAfter, and is being forgotten; if it returns, it enrols again", n.Name)
	case !n.RemovalAt(protocol.RemovalDrain, protocol.RemovalUncordon):
		return plan, protocol.Refusef("%s is past its drain, so its removal cannot be cancelled", n.Name)
	case n.RemovalAt(protocol.RemovalDrain) && !r.DryRun:
		p.enter(n, protocol.RemovalUncordon)
	}
	if n.RemovalAt(protocol.RemovalUncordon) {
		plan.Progress = p.Progress(n)
	}
	return plan, nil
}

// removedBefore lets a command that was interrupted be run again.
func (p *Planner) removedBefore(r protocol.RemoveRequest) (protocol.RemovalPlan, error) {
	var last *admission.Departure
	for key, d := range p.admission.Revocations.Departures() {
		if d.Name == r.Name && d.Fate == protocol.CodeWipe && (r.Key == "" || r.Key == key) && (last == nil || d.Number > last.Number) {
			last = &d
		}
	}
	if last == nil || r.Cancel {
		return protocol.RemovalPlan{}, membership.Unknown(r.Name)
	}
	plan := protocol.RemovalPlan{Name: r.Name, Key: r.Key, Steps: []string{}, Done: true}
	if !last.Wiped {
		plan.Unwiped = []string{r.Name}
	}
	return plan, nil
}

func (p *Planner) removeAll(r protocol.RemoveRequest) (protocol.RemovalPlan, error) {
	if !r.All || r.Cancel {
		return protocol.RemovalPlan{}, protocol.Refusef("the whole cluster is wiped, or is being; kiln node remove --all follows that")
	}
	if !r.DryRun && !p.roster.Wiped() {
		p.roster.SetWiped(true)
		p.core.Election.EndLease("the cluster is being wiped")
	}
	plan := protocol.RemovalPlan{Name: p.roster.Spec().Name(), Steps: []string{}, Done: p.roster.Wiped() && membership.Guests(p.roster) == 0}
	if plan.Done {
		for _, d := range p.admission.Revocations.Departures() {
			if d.Fate == protocol.CodeWipe && !d.Wiped {
				plan.Unwiped = append(plan.Unwiped, d.Name)
			}
		}
		slices.Sort(plan.Unwiped)
		return plan, nil
	}
	plan.Steps = []string{
		"admit no machine to this rendezvous ever again",
		fmt.Sprintf("erase /var, /opt and /etc/kubernetes on all %d machines, with no drain, and power them off; homes and other mounted disks keep their data", p.roster.Len()),
		"revoke their keys; a silent machine erases itself if it ever returns",
	}
	for _, m := range p.roster.Spec().Manifest.Machines() {
		plan.Notes = append(plan.Notes, diskNotes(m.Disks)...)
	}
	slices.Sort(plan.Notes)
	plan.Notes = slices.Compact(plan.Notes)
	if p.roster.Wiped() {
		plan.Progress = fmt.Sprintf("machines left: %d", p.roster.Len())
	}
	return plan, nil
}
