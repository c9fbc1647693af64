package upgrade

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"golang.org/x/mod/semver"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/manifests"
)

// kubeletSkew is how many minor versions a kubelet may be behind an API server.
const kubeletSkew = 3

// Request begins an upgrade, unless it is a dry run, and says what is left of it.
// Asking again while it is under way changes nothing but Batch and Force.
func (p *Planner) Request(now time.Time, r protocol.UpgradeRequest) (protocol.UpgradePlan, error) {
	plan := protocol.UpgradePlan{Cluster: p.roster.Spec().Name(), Steps: []string{}}
	err := checkRequest(r)
	switch t := p.target; {
	case err != nil:
	case r.Cancel && p.underWay():
		plan.Steps = []string{"let no more machines begin", "uncordon those that are being drained", "let those that have begun to change finish"}
		if !r.DryRun {
			p.stop("an operator cancelled it")
		}
	case !p.underWay():
		if r.Image != nil {
			err = p.begin(now, r, &plan)
		}
	case r.Image != nil && (r.Image.Digest != t.Image.Digest || !slices.Equal(r.Only, t.Only)):
		err = protocol.Refusef("another upgrade, to %s, is under way; follow it with kiln upgrade, or stop it with kiln upgrade --cancel", t.Image.Name())
	default:
		if !r.DryRun {
			t.Batch, t.Force = cmp.Or(r.Batch, t.Batch), t.Force || r.Force
			p.save()
		}
		plan.Steps, plan.Notes = p.describe(t)
	}
	plan.Rollout = p.Status()
	return plan, err
}

func checkRequest(r protocol.UpgradeRequest) error {
	switch least, most := int64(protocol.MinPatience.Seconds()), int64(protocol.MaxPatience.Seconds()); {
	case r.Batch < 0 || r.Batch > protocol.MaxUpgradeBatch:
		return protocol.Invalidf("a batch cannot have %d workers; give from 1 to %d", r.Batch, protocol.MaxUpgradeBatch)
	case r.Image == nil:
	case r.Cancel:
		return protocol.Invalidf("an upgrade is cancelled without naming an image")
	case r.PatienceSeconds < least || r.PatienceSeconds > most:
		return protocol.Invalidf("a machine cannot be given %d seconds to become ready; give from %s to %s", r.PatienceSeconds, protocol.MinPatience, protocol.MaxPatience)
	case r.Image.Digest == "" || len(r.Image.Builds) == 0 || minor(r.Image.Kubernetes) < 0 || minor(r.Image.Etcd) < 0:
		return protocol.Invalidf("the image does not say what it holds; build it with kiln build")
	}
	return nil
}

func (p *Planner) begin(now time.Time, r protocol.UpgradeRequest, plan *protocol.UpgradePlan) error {
	last := cmp.Or(p.target, &target{AddonsDone: true})
	t := &target{
		Image: *r.Image, Only: r.Only, Patience: r.PatienceSeconds, Force: r.Force,
		From: p.roster.Spec().Kubernetes(), Began: now, AddonsDone: len(r.Only) > 0 && last.AddonsDone,
	}
	nodes := p.roster.Sorted()
	workers := p.roster.Select(func(n *membership.Node) bool { return t.means(n) && rank(n) == rankWorker })
	t.Batch = rollout.Batch(r.Batch, len(workers), protocol.MaxUpgradeBatch)
	for _, word := range t.Only {
		if !slices.ContainsFunc(nodes, func(n *membership.Node) bool { return n.Name == word || n.Role == word }) {
			return protocol.Invalidf("no machine has the name or the role %q; kiln status lists them", word)
		}
	}
	if err := cmp.Or(p.checkCluster(), p.checkVersions(t, nodes), checkMachines(t, nodes)); err != nil {
		return err
	}
	// The add-ons and the tidying up may be all that an upgrade had left when it stopped.
	unfinished := p.stored.Moving || last.Stop != "" || !last.AddonsDone
	if !slices.ContainsFunc(nodes, t.awaits) && (!t.whole() || !unfinished) {
		plan.Notes = p.leftOut(t)
		return nil
	}
	if why := p.core.Gate.Obstacles(nil, rollout.Reboot); why != "" && slices.ContainsFunc(p.roster.InfraWhere((*membership.Node).HoldsKeys), t.wants) {
		return protocol.Refusef("an upgrade needs every control plane and etcd machine, and %s", why)
	}
	if plan.Steps, plan.Notes = p.describe(t); !r.DryRun {
		t.Number, p.target = p.core.NextNumber(), t
		p.save()
		p.core.Journal.WakeAll()
	}
	return nil
}

func (p *Planner) checkCluster() error {
	switch conflict := p.core.Conflict(p, rollout.Settings|rollout.Members); {
	case p.roster.Wiped():
		return protocol.Refusef("this cluster was wiped")
	case p.core.Election.Restoring():
		return protocol.Refusef("the cluster is being restored; upgrade it once it runs")
	case !p.core.Election.Formed():
		return protocol.Refusef("the cluster has not formed yet; boot its machines from the new image instead")
	case conflict != nil:
		return protocol.Refusef("%s; %s, and then upgrade", conflict.What, conflict.Remedy)
	}
	return nil
}

func (p *Planner) checkVersions(t *target, nodes []*membership.Node) error {
	to, cluster, whole := t.Image.Kubernetes, p.roster.Spec().Kubernetes(), t.whole()
	if whole && minor(to) < minor(cluster) {
		return protocol.Invalidf("the image has Kubernetes %s, and the control plane has moved on to %s, from which only kiln restore leads back; other machines can go back with --only", to, cluster)
	}
	if !whole && minor(to) < minor(cluster)-kubeletSkew {
		return protocol.Invalidf("the image has Kubernetes %s, which is more than %d minor versions behind the cluster's %s", to, kubeletSkew, cluster)
	}
	for _, n := range nodes {
		switch plane, has, etcd := n.ControlPlane(), n.Kubernetes, max(minor(n.Booted.Etcd), minor(p.stored.Etcd)); {
		case plane && minor(to) > minor(has)+1:
			return protocol.Invalidf("the image has Kubernetes %s and %s has %s, but minor versions cannot be skipped; go to 1.%d first", to, n.Name, has, minor(has)+1)
		case plane && !whole && (semver.Compare("v"+to, "v"+has) > 0 || t.means(n) && (to != has || to != cluster)):
			return protocol.Invalidf("the image has Kubernetes %s and %s has %s, but control planes move together, and before all others; leave out --only", to, n.Name, has)
		case plane && t.runs(n) && t.means(n) && to != cluster:
			return protocol.Invalidf("%s runs this image, but the control plane has begun to move to Kubernetes %s; finish that first, with an image that has it", n.Name, cluster)
		case n.Committed && whole && minor(has) < minor(to)-kubeletSkew:
			return protocol.Invalidf("%s has Kubernetes %s, which would be more than %d minor versions behind %s; upgrade it with --only, or remove it", n.Name, has, kubeletSkew, to)
		case !p.roster.Votes(n) || !t.wants(n) || n.Booted.Etcd == "":
		case minor(t.Image.Etcd) < etcd:
			return protocol.Invalidf("the image has etcd %s, and the cluster's has moved on to 3.%d, from which only kiln restore leads back; set image.components.etcd.version", t.Image.Etcd, etcd)
		case minor(t.Image.Etcd) > minor(n.Booted.Etcd)+1:
			return protocol.Invalidf("the image has etcd %s and %s has %s, but minor versions cannot be skipped; set image.components.etcd.version", t.Image.Etcd, n.Name, n.Booted.Etcd)
		}
	}
	return nil
}

// checkMachines refuses for a machine that would be left without the new version's container images.
func checkMachines(t *target, nodes []*membership.Node) error {
	for _, n := range nodes {
		switch why := t.unfit(n); {
		case !t.wants(n) || n.Outsider() || n.Silent:
		case why != "":
			return protocol.Refusef("%s %s; replace the machine, or name the others with --only", n.Name, why)
		case n.Booted.OnTrial:
			return protocol.Refusef("%s has yet to keep the image that it runs; wait until it is ready, or has gone back", n.Name)
		}
	}
	return nil
}

func (p *Planner) leftOut(t *target) []string {
	silent := p.roster.Select(func(n *membership.Node) bool { return t.wants(n) && t.leavesOut(n) && n.Silent })
	if silent == nil {
		return nil
	}
	return []string{"Silent, and left out unless they return in time: " + rollout.Names(silent) + ". The same command upgrades them later."}
}

func (p *Planner) describe(t *target) (steps, notes []string) {
	var ranks [rankNone][]*membership.Node
	all := p.roster.Select(t.awaits)
	for _, n := range all {
		ranks[rank(n)] = append(ranks[rank(n)], n)
	}
	drain := "drain as disruption budgets allow"
	if t.Force {
		drain = "drain whatever disruption budgets say"
	}
	add := func(nodes []*membership.Node, text string) {
		if len(nodes) > 0 {
			steps = append(steps, text+": "+rollout.Names(nodes))
		}
	}
	add(all, "have each machine check the image, write it to its idle slot and import its container images")
	add(ranks[rankEtcd], "reboot the etcd machines, one at a time")
	add(ranks[rankControlPlane], drain+", run kubeadm upgrade and reboot the control planes, one at a time")
	if t.addonsDue() {
		steps = append(steps, "give kube-proxy and CoreDNS the image's versions")
	}
	add(slices.Concat(ranks[rankEtcdNode], ranks[rankService]), "reboot, and first drain any that is a Node, one at a time")
	add(ranks[rankWorker], fmt.Sprintf("%s and reboot the workers, %d at a time", drain, t.Batch))
	if len(steps) == 0 {
		steps = []string{"finish the machines that have begun"}
	}
	notes = append(notes, fmt.Sprintf("A machine that is not ready %s after its reboot goes back to its old image, and the upgrade stops. A drain deletes pods that no controller owns.", time.Duration(t.Patience)*time.Second))
	return steps, slices.Concat(notes, p.warnings(t, all), p.leftOut(t))
}

func (p *Planner) warnings(t *target, going []*membership.Node) (notes []string) {
	if cluster := p.roster.Spec().Kubernetes(); minor(t.Image.Kubernetes) > minor(cluster) {
		notes = append(notes, fmt.Sprintf("Once the first control plane has run kubeadm upgrade, only a restore of the backup leads back to Kubernetes %s.", cluster))
	}
	count := func(nodes []*membership.Node, d manifests.Duty) int {
		return len(slices.DeleteFunc(slices.Clone(nodes), func(n *membership.Node) bool { return !n.Plays(d) || n.Outsider() || n.Silent }))
	}
	_, voters := p.core.Gate.Voters()
	if voters < 3 && slices.ContainsFunc(going, p.roster.Votes) || count(going, manifests.ControlPlane) == 1 && count(p.roster.Infra(), manifests.ControlPlane) == 1 {
		notes = append(notes, "The API is down while a control plane or etcd member restarts, since the cluster has none to spare. Pods keep running.")
	}
	if count(going, manifests.LB) > 0 && count(p.roster.Infra(), manifests.LB) == 1 {
		notes = append(notes, "The API is out of reach while the only live balancer reboots.")
	}
	if slices.ContainsFunc(going, (*membership.Node).Unguarded) {
		notes = append(notes, "On an image of this release, only the manifest's SSH keys work, and only the namespaces in cluster.metadataService.allow reach a cloud's metadata service. "+
			"etcd admits only the control plane, and HAProxy's statistics nobody, unless firewall.allow says otherwise. Apply those settings first if you need them.")
	}
	if count(going, manifests.NFS) > 0 {
		notes = append(notes, "NFS volumes stall while their server reboots.")
	}
	return notes
}
