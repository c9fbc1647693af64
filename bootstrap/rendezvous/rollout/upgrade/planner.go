// Package upgrade brings the machines to a new image, step by step.
package upgrade

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
)

const (
	record = "rollout"
	// stagingAtOnce spares the registry, or the rendezvous, a whole cluster's downloads at a time.
	stagingAtOnce = 32
	// addonsTake is longer than a control plane waits for kube-proxy and CoreDNS to come up.
	addonsTake = 10 * time.Minute
)

// Stored is the upgrade's share of the cluster's record.
type Stored struct {
	// Moving means that a control plane has another Kubernetes than kube-proxy.
	Moving bool `json:"moving,omitempty"`
	// Etcd is the newest version that an upgrade has started on the cluster's data.
	Etcd string `json:"etcd,omitempty"`
}

// Planner is the rollout.Planner of kiln upgrade.
type Planner struct {
	core   *rollout.Core
	roster *membership.Roster
	stored *Stored
	target *target
	// active holds the nodes that have a step.
	active membership.Subset
}

// Load goes on from stored records.
func Load(core *rollout.Core, stored *Stored, records map[string][]byte) (*Planner, error) {
	p := &Planner{core: core, roster: core.Roster, stored: stored, active: core.Roster.Subset(func(n *membership.Node) bool { return n.Upgrade != nil })}
	return p, journal.Read(records, record, &p.target)
}

// underWay reports whether an upgrade may still change a machine.
func (p *Planner) underWay() bool {
	return p.target != nil && p.target.Ended.IsZero() && !p.roster.Wiped()
}

func (p *Planner) save() {
	p.core.Journal.Put(record, p.target)
	p.roster.WakeInfra()
}

func (p *Planner) activeNodes() []*membership.Node {
	return slices.SortedFunc(maps.Values(p.active), membership.ByName)
}

// stop keeps the first reason.
func (p *Planner) stop(why string) {
	if p.underWay() && p.target.Stop == "" {
		p.target.Stop, p.target.Addons = why, 0
		p.save()
	}
}

// Abandon is for records that come from a backup: their steps may have ended long ago. With a snapshot,
// etcd starts afresh on other machines, and kube-proxy comes back as far behind as it was.
func (p *Planner) Abandon(snapshot bool) {
	p.stop("the rendezvous was restored from a backup")
	for _, n := range p.activeNodes() {
		if !n.UpgradeAt(protocol.UpgradeUncordon) {
			p.release(n)
		}
	}
	if snapshot {
		p.stored.Etcd = ""
		p.core.Journal.SaveCluster()
	}
}

// Holds implements rollout.Planner.
func (p *Planner) Holds(scope rollout.Scope) *rollout.Conflict {
	switch {
	case p.underWay():
		return &rollout.Conflict{What: "an upgrade is under way", Remedy: "wait for it, or run kiln upgrade --cancel"}
	case p.stored.Moving && scope&rollout.Settings != 0:
		return &rollout.Conflict{What: "an upgrade has stopped halfway", Remedy: "let kiln upgrade finish first"}
	}
	return nil
}

// Disrupts implements rollout.Planner.
func (p *Planner) Disrupts(n *membership.Node) bool {
	return !n.Unjoined() && n.UpgradeAt(protocol.UpgradeDrain, protocol.UpgradeKubeadm, protocol.UpgradeReboot)
}

// Instruct implements rollout.Planner.
func (p *Planner) Instruct(n *membership.Node, d *protocol.DesiredState) {
	if n.Late {
		d.LeastEtcd = p.stored.Etcd
	}
	switch t := p.target; {
	case t == nil:
	case !p.underWay():
		if build, _ := t.Image.Build(n.Booted.Arch); t.Stop == "" && t.whole() {
			d.Upgraded = build.RootHash
		}
	case ownStep(n):
		d.Upgrade = &protocol.Upgrade{ID: n.Upgrade.Number, Step: n.Upgrade.Step, Image: t.Image, First: n.Upgrade.First, PatienceSeconds: t.Patience}
	}
}

// ownStep reports whether n's step is one that it does itself, and not the executor.
func ownStep(n *membership.Node) bool {
	return n.UpgradeAt(protocol.UpgradeStage, protocol.UpgradeKubeadm, protocol.UpgradeReboot)
}

// Jobs implements rollout.Planner.
func (p *Planner) Jobs() (jobs []rollout.Job) {
	if !p.underWay() {
		return nil
	}
	add := func(job protocol.UpgradeJob, takes time.Duration, settle func(time.Time, rollout.Result)) {
		jobs = append(jobs, rollout.Job{ID: job.ID, Takes: takes, Settle: settle, Send: func(d *protocol.DesiredState) { d.UpgradeJobs = append(d.UpgradeJobs, job) }})
	}
	if p.target.Addons != 0 {
		add(protocol.UpgradeJob{ID: p.target.Addons, Step: protocol.UpgradeAddons}, addonsTake, p.settleAddons)
	}
	for _, n := range slices.DeleteFunc(p.activeNodes(), ownStep) {
		add(protocol.UpgradeJob{ID: n.Upgrade.Number, Step: n.Upgrade.Step, Name: n.Name, Force: p.target.Force}, 0, func(_ time.Time, r rollout.Result) { p.settle(n, r) })
	}
	return jobs
}

// Tick implements rollout.Planner.
func (p *Planner) Tick(now time.Time) {
	if !p.underWay() {
		return
	}
	changed := 0
	for _, n := range p.activeNodes() {
		if changed < rollout.PerTick && p.review(n) {
			changed++
		}
	}
	t := p.target
	if t.Stop == "" && p.schedule() || len(p.active) > 0 {
		return
	}
	t.Ended, t.Addons = now, 0
	p.save()
	p.core.Journal.WakeAll()
	p.core.Journal.Note("upgrade-ended", "", "%s: %s", t.Image.Digest, cmp.Or(t.Stop, "done"))
}

// schedule lets the next machines begin, and reports whether anything is left to do.
func (p *Planner) schedule() bool {
	t := p.target
	var unstaged, due []*membership.Node
	// first is a machine of the rank next, which goes before all others.
	var first *membership.Node
	next, staging, busy, lacking := rankNone, 0, 0, false
	if t.addonsDue() {
		next = rankAddons
	}
	for n := range p.roster.All() {
		switch {
		case n.Upgrade == nil && !t.awaits(n):
			continue
		case n.UpgradeAt(protocol.UpgradeStage):
			staging++
		case n.Upgrade != nil:
			busy++
		case n.Staged != t.Number:
			unstaged = append(unstaged, n)
		default:
			due = append(due, n)
		}
		if rank(n) < next {
			first, next = n, rank(n)
		}
		lacking = lacking || n.Staged != t.Number && !n.Outsider()
	}
	for _, n := range pick(unstaged, stagingAtOnce-staging, func(n *membership.Node) bool { return t.unfit(n) == "" }) {
		p.enter(n, protocol.UpgradeStage)
	}

	room, why := 1, ""
	if next == rankWorker {
		room = t.Batch
	}
	switch conflict := p.core.Conflict(p, rollout.Members); {
	case conflict != nil:
		why = conflict.What
	case next <= rankEtcdNode:
		why = p.core.Gate.Obstacles(nil, rollout.Reboot)
	case next != rankNone:
		why = p.core.Gate.Obstacles(first, rollout.Reboot)
	}
	// kube-proxy and CoreDNS move on every node at once, long before most nodes reboot.
	if why == "" && lacking && next <= rankAddons {
		why = "waiting until every machine has the image"
	}
	switch {
	case why != "":
	case next == rankAddons && t.Addons == 0:
		t.Addons = p.core.NextNumber()
		p.save()
	case next == rankAddons:
		return true
	default:
		for _, n := range pick(due, room-busy, func(n *membership.Node) bool { return rank(n) == next }) {
			if busy++; n.Committed {
				p.enter(n, protocol.UpgradeDrain)
			} else {
				p.enter(n, protocol.UpgradeReboot)
			}
		}
	}
	if busy > 0 {
		why = ""
	}
	p.core.Journal.Show(&t.waiting, why)
	return next != rankNone
}

// pick returns the first live nodes that may go, up to room.
func pick(all []*membership.Node, room int, may func(*membership.Node) bool) []*membership.Node {
	all = slices.DeleteFunc(all, func(n *membership.Node) bool { return !n.Live() || !may(n) })
	slices.SortFunc(all, func(a, b *membership.Node) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), membership.ByName(a, b)) })
	return all[:max(min(len(all), room, rollout.PerTick), 0)]
}
