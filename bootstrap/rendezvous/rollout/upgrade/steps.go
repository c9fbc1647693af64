package upgrade

import (
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/manifests"
)

func (p *Planner) enter(n *membership.Node, step protocol.UpgradeStep) {
	first := step == protocol.UpgradeKubeadm && n.Plays(manifests.ControlPlane) &&
		!slices.ContainsFunc(p.roster.InfraWhere((*membership.Node).ControlPlane), p.target.runs)
	n.Upgrade, p.active[n.Name] = &membership.UpgradeStep{Step: step, Number: p.core.NextNumber(), First: first}, n
	p.roster.Save(n)
	p.roster.WakeInfra()
}

func (p *Planner) end(n *membership.Node) {
	n.Upgrade = nil
	delete(p.active, n.Name)
	p.roster.Save(n)
	p.roster.WakeInfra()
}

// release ends n's steps, by way of an uncordon if they may have cordoned it.
func (p *Planner) release(n *membership.Node) {
	if n.Committed && !n.UpgradeAt(protocol.UpgradeStage, protocol.UpgradeUncordon) {
		p.enter(n, protocol.UpgradeUncordon)
	} else {
		p.end(n)
	}
}

// review ends a step for what the node's reports show, or their absence. It reports whether it did.
func (p *Planner) review(n *membership.Node) bool {
	healthy := n.Live() && n.Phase == protocol.PhaseReady && (n.Serving || !n.Plays(manifests.ControlPlane)) && (n.EtcdReady || !n.Member)
	switch t := p.target; {
	case n.Leaving != nil:
		p.end(n)
	// Nothing has been changed on the machine yet.
	case n.UpgradeAt(protocol.UpgradeStage, protocol.UpgradeDrain) && (n.Silent || t.Stop != "" || t.runs(n)):
		p.release(n)
	case n.UpgradeAt(protocol.UpgradeReboot) && t.runs(n) && (healthy || t.Stop != ""):
		p.core.Journal.Note("upgraded", n.Name, "to %s", t.Image.Digest)
		p.noteEtcd(n)
		p.release(n)
	default:
		return false
	}
	return true
}

// Report takes a node's word on a step that it does itself.
func (p *Planner) Report(from *membership.Node, r protocol.UpgradeReport) error {
	switch n := p.active[r.Name]; {
	case !p.underWay(), n == nil, n.Upgrade.Number != r.ID, !ownStep(n):
	case from != n:
		return protocol.Refusef("that step is not %s's to do", from.Name)
	default:
		p.settle(n, rollout.Result{Waiting: r.Waiting, Failure: r.Failure})
	}
	return nil
}

func (p *Planner) settle(n *membership.Node, r rollout.Result) {
	switch t := p.target; {
	case r.Failure != "":
		p.core.Journal.Note("upgrade-failed", n.Name, "%s", r.Failure)
		p.stop(n.Name + ": " + r.Failure)
		p.release(n)
	case r.Waiting != "", n.UpgradeAt(protocol.UpgradeReboot):
		p.core.Journal.Show(&n.Upgrade.Waiting, r.Waiting)
	case n.UpgradeAt(protocol.UpgradeStage):
		n.Staged = t.Number
		p.release(n)
	case n.UpgradeAt(protocol.UpgradeUncordon), n.UpgradeAt(protocol.UpgradeDrain) && t.Stop != "":
		p.release(n)
	default:
		p.proceed(n)
	}
}

// proceed follows a drain or kubeadm. A drain can take hours, so the gate is asked
// again. Whoever did the step says so again until it is taken.
func (p *Planner) proceed(n *membership.Node) {
	moves := p.target.Image.Kubernetes != p.roster.Spec().Kubernetes()
	if n.UpgradeAt(protocol.UpgradeKubeadm) && n.Plays(manifests.ControlPlane) {
		// This is the point of no return: an API server of the new version has written to etcd.
		if p.noteEtcd(n); moves {
			p.stored.Moving = true
			p.core.Journal.SaveCluster()
			p.setKubernetes(p.target.Image.Kubernetes)
		}
	}
	switch obstacles := p.core.Gate.Obstacles(n, rollout.Reboot); {
	case obstacles != "":
		p.core.Journal.Show(&n.Upgrade.Waiting, obstacles)
	// An older kubeadm does not read the cluster's configuration, and the kubelet's stays as it is.
	case n.UpgradeAt(protocol.UpgradeDrain) && (p.target.whole() || !moves):
		p.enter(n, protocol.UpgradeKubeadm)
	default:
		p.enter(n, protocol.UpgradeReboot)
	}
}

// settleAddons stops at a failure whatever Force says, which is about disruption budgets.
func (p *Planner) settleAddons(_ time.Time, r rollout.Result) {
	t, log := p.target, p.core.Journal
	switch log.Show(&t.waiting, r.Waiting); {
	case r.Failure != "":
		log.Note("upgrade-failed", "", "%s", r.Failure)
		p.stop(r.Failure)
	case r.Waiting == "":
		t.Addons, t.AddonsDone, p.stored.Moving = 0, true, false
		p.save()
		log.SaveCluster()
		log.WakeAll()
	}
}

// noteEtcd keeps the newest etcd that has had the cluster's data.
func (p *Planner) noteEtcd(n *membership.Node) {
	if version := p.target.Image.Etcd; p.roster.Votes(n) && minor(version) > minor(p.stored.Etcd) {
		p.stored.Etcd = version
		p.roster.WakeInfra()
		p.core.Journal.SaveCluster()
	}
}

// FollowVersion takes the cluster's version from control planes that agree on another,
// as they do when the store comes from a backup that is older than an upgrade.
func (p *Planner) FollowVersion(n *membership.Node) {
	version := n.Booted.Kubernetes
	other := func(n *membership.Node) bool { return n.ControlPlane() && n.Kubernetes != version }
	if version != "" && n.ControlPlane() && !p.underWay() && !p.stored.Moving && !slices.ContainsFunc(p.roster.Infra(), other) {
		p.setKubernetes(version)
	}
}

func (p *Planner) setKubernetes(version string) {
	if spec := p.roster.Spec(); spec.Kubernetes() != version {
		p.core.Journal.Note("kubernetes", "", "from %s to %s", spec.Kubernetes(), version)
		spec.Manifest.Image.Kubernetes = version
		p.roster.Serve(spec)
	}
}

// betweenVersions reports whether a machine that joined now might lack the images of its pods.
// The control plane that restores a backup goes ahead all the same, since only it can finish the upgrade.
func (p *Planner) betweenVersions() bool {
	return p.stored.Moving && p.core.Election.Formed() || p.underWay() && p.target.whole() && p.target.Image.Kubernetes != p.roster.Spec().Kubernetes()
}

// wrongVersion reports whether n's image lacks the cluster's container images.
func (p *Planner) wrongVersion(n *membership.Node) bool {
	return n.InKubernetes() && n.Kubernetes != p.roster.Spec().Kubernetes()
}

// Bars holds back a join for the sake of versions.
func (p *Planner) Bars(n *membership.Node) bool {
	return p.wrongVersion(n) || p.betweenVersions() && n.Minted == 0
}
