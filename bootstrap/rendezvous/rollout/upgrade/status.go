package upgrade

import (
	"cmp"
	"fmt"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
)

// maxDoing keeps an upgrade's description short.
const maxDoing = 8

// Status describes the last upgrade.
func (p *Planner) Status() protocol.Rollout {
	t := p.target
	if t == nil || p.roster.Wiped() {
		return protocol.Rollout{}
	}
	status := protocol.Rollout{
		Repository: t.Image.Repository, Digest: t.Image.Digest, From: t.From, Kubernetes: t.Image.Kubernetes, Only: t.Only,
		Image: t.Image.Name(), Began: t.Began, Ended: t.Ended, Reason: t.Stop,
	}
	switch {
	case p.underWay() && t.Stop == "":
		status.State = protocol.RolloutRunning
	case p.underWay():
		status.State = protocol.RolloutStopping
	case t.Stop == "":
		status.State = protocol.RolloutDone
	default:
		status.State = protocol.RolloutStopped
	}
	for n := range p.roster.All() {
		if !t.means(n) {
			continue
		}
		switch status.Machines++; {
		case n.Upgrade != nil && !n.UpgradeAt(protocol.UpgradeStage):
			status.Busy++
		case t.runs(n):
			status.Done++
		case n.Staged == t.Number:
			status.Staged++
		}
	}
	switch {
	case status.State != protocol.RolloutRunning:
	case t.Addons != 0:
		status.Doing = append(status.Doing, rollout.WithCause("upgrading kube-proxy and CoreDNS", t.waiting))
	case t.waiting != "":
		status.Doing = append(status.Doing, t.waiting)
	}
	active := p.activeNodes()
	for _, n := range active[:min(len(active), maxDoing)] {
		status.Doing = append(status.Doing, n.Name+": "+p.Progress(n))
	}
	if len(active) > maxDoing {
		status.Doing = append(status.Doing, fmt.Sprintf("and %d more", len(active)-maxDoing))
	}
	return status
}

var stepWords = map[protocol.UpgradeStep]string{
	protocol.UpgradeStage: "staging the image", protocol.UpgradeDrain: "draining", protocol.UpgradeKubeadm: "running kubeadm upgrade",
	protocol.UpgradeReboot: "rebooting", protocol.UpgradeUncordon: "uncordoning",
}

// Progress says what n's step is at, if it has one.
func (p *Planner) Progress(n *membership.Node) string {
	if n.Upgrade == nil {
		return ""
	}
	text := stepWords[n.Upgrade.Step]
	switch {
	case n.UpgradeAt(protocol.UpgradeDrain, protocol.UpgradeUncordon) && p.core.Executor.Node() == nil:
		return text + ": waiting for an API server to be ready"
	case n.UpgradeAt(protocol.UpgradeUncordon):
	case n.Silent:
		return text + ": it is silent"
	case n.UpgradeAt(protocol.UpgradeReboot) && n.Booted.OnTrial:
		return "trying the new image: " + cmp.Or(n.Detail, string(n.Phase))
	}
	return rollout.WithCause(text, n.Upgrade.Waiting)
}

// WhyBarred says why Bars holds n back.
func (p *Planner) WhyBarred(n *membership.Node) string {
	switch {
	case p.betweenVersions() && p.underWay():
		return fmt.Sprintf("waiting until the control plane has moved to Kubernetes %s", p.target.Image.Kubernetes)
	case p.betweenVersions():
		return fmt.Sprintf("the upgrade to Kubernetes %s has stopped halfway, and no machine can join until kiln upgrade has finished it", p.roster.Spec().Kubernetes())
	}
	return fmt.Sprintf("its image has Kubernetes %q, but the cluster is to run %s", n.Kubernetes, p.roster.Spec().Kubernetes())
}

// Mismatch says what is wrong with n's version, and what to do. It is empty while an upgrade will see to it.
func (p *Planner) Mismatch(n *membership.Node) (message, remedy string) {
	t, cluster := p.target, p.roster.Spec().Kubernetes()
	switch {
	case p.underWay() && t.Stop == "" && t.means(n) && (t.unfit(n) == "" || n.Booted.Running == ""):
	case p.underWay() && t.wants(n) && t.unfit(n) != "":
		return "it is left out of the upgrade, since it " + t.unfit(n), "upgrade it with an image that fits, or replace it"
	case p.wrongVersion(n) && n.Committed && minor(n.Kubernetes) > minor(cluster):
		return fmt.Sprintf("its kubelet is of Kubernetes %q and so newer than the cluster's %s", n.Kubernetes, cluster), "take it back with kiln upgrade and the cluster's image"
	case p.wrongVersion(n) && (n.Committed || t != nil):
		return fmt.Sprintf("its image has Kubernetes %q, but the cluster runs %s", n.Kubernetes, cluster), "run kiln upgrade with an image of that version"
	case p.wrongVersion(n):
		return fmt.Sprintf("its image has Kubernetes %q, but the cluster runs %s", n.Kubernetes, cluster), "boot it from an image built from the cluster's manifest"
	}
	return "", ""
}
