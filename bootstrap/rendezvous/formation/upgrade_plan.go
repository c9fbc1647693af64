package formation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// kubeletSkew is how many minor versions a kubelet may be behind an API server.
const kubeletSkew = 3

// minor is the second number of a version, or -1. Kubernetes and etcd each have only one first number.
func minor(version string) int {
	_, text, _ := strings.Cut(semver.MajorMinor("v"+version), ".")
	if number, err := strconv.Atoi(text); err == nil {
		return number
	}
	return -1
}

// Upgrade begins a rollout, unless it is a dry run, and says what is left of it.
// Asking again while it is under way changes nothing but Batch and Force.
func (s *State) Upgrade(now time.Time, request protocol.UpgradeRequest) (protocol.UpgradePlan, error) {
	defer s.advance(now)
	plan := protocol.UpgradePlan{Cluster: s.plan.Name, Steps: []string{}}
	err := checkUpgradeRequest(request)
	switch r := s.rollout; {
	case err != nil:
	case request.Cancel && s.upgrading():
		plan.Steps = []string{"give no more machines a turn", "uncordon those that are being drained", "let those that have begun to change finish"}
		if !request.DryRun {
			s.stopRollout("an operator cancelled it")
		}
	case !s.upgrading():
		if request.Image != nil {
			err = s.beginRollout(now, request, &plan)
		}
	case request.Image != nil && (request.Image.Digest != r.Image.Digest || !slices.Equal(request.Only, r.Only)):
		err = refusef("another upgrade, to %s, is under way; follow it with kiln upgrade, or stop it with kiln upgrade --cancel", r.Image.Digest)
	default:
		if !request.DryRun {
			r.Batch, r.Force = cmp.Or(request.Batch, r.Batch), r.Force || request.Force
			s.saveRollout()
			s.wakeCore()
		}
		plan.Steps, plan.Notes = s.describeUpgrade(r)
	}
	plan.Rollout = s.rolloutStatus()
	return plan, err
}

func checkUpgradeRequest(r protocol.UpgradeRequest) error {
	switch least, most := int64(protocol.MinPatience.Seconds()), int64(protocol.MaxPatience.Seconds()); {
	case r.Batch < 0 || r.Batch > protocol.MaxUpgradeBatch:
		return invalidf("a batch cannot have %d workers; give from 1 to %d", r.Batch, protocol.MaxUpgradeBatch)
	case r.Image == nil:
	case r.Cancel:
		return invalidf("an upgrade is cancelled without naming an image")
	case r.PatienceSeconds < least || r.PatienceSeconds > most:
		return invalidf("a machine cannot be given %d seconds to become ready; give from %s to %s", r.PatienceSeconds, protocol.MinPatience, protocol.MaxPatience)
	case r.Image.Digest == "" || len(r.Image.Builds) == 0 || minor(r.Image.Kubernetes) < 0 || minor(r.Image.Etcd) < 0:
		return invalidf("the image does not say what it holds; build it with kiln build")
	}
	return nil
}

func (s *State) beginRollout(now time.Time, request protocol.UpgradeRequest, plan *protocol.UpgradePlan) error {
	r := &rollout{
		Image: *request.Image, Only: request.Only, Batch: request.Batch, Patience: request.PatienceSeconds, Force: request.Force,
		From: s.plan.Image.Kubernetes, Began: now, AddonsDone: len(request.Only) > 0,
	}
	nodes, workers := slices.SortedFunc(maps.Values(s.byName), byName), 0
	for _, n := range nodes {
		if r.means(n) && n.rank() == rankWorker {
			workers++
		}
	}
	r.Batch = batchOf(r.Batch, workers, protocol.MaxUpgradeBatch)
	for _, word := range r.Only {
		if !slices.ContainsFunc(nodes, func(n *node) bool { return n.Name == word || n.Role == word }) {
			return invalidf("no machine has the name or the role %q; kiln status lists them", word)
		}
	}
	if err := cmp.Or(s.checkCalm(), s.checkVersions(r, nodes), s.checkMachines(r, nodes)); err != nil {
		return err
	}
	// The add-ons and the tidying up may be all that a rollout had left when it stopped.
	unfinished := s.cluster.Moving || s.rollout != nil && s.rollout.Stop != ""
	if !slices.ContainsFunc(nodes, func(n *node) bool { return r.wants(n) && !r.leavesOut(n) }) && (r.AddonsDone || !unfinished) {
		plan.Notes = r.leftOut(nodes)
		return nil
	}
	if why := s.unsafeFor(nil, rankControlPlane); why != "" && slices.ContainsFunc(s.core, func(n *node) bool { return n.capped() && r.wants(n) }) {
		return refusef("an upgrade needs every control plane and etcd machine, and %s", why)
	}
	if plan.Steps, plan.Notes = s.describeUpgrade(r); !request.DryRun {
		r.Number, s.rollout, s.pending.WakeAll = s.nextNumber(), r, true
		s.saveRollout()
	}
	return nil
}

// checkCalm keeps an upgrade apart from all else that takes machines away.
func (s *State) checkCalm() error {
	switch why := s.removing(); {
	case s.cluster.Wiped:
		return refusef("this cluster was wiped")
	case s.Restoring():
		return refusef("the cluster is being restored; upgrade it once it runs")
	case !s.Formed():
		return refusef("the cluster has not formed yet; boot its machines from the new image instead")
	case !s.upgrading() && !s.cluster.Moving && s.changing():
		return refusef("kiln apply has yet to bring every live machine to the manifest; run it to its end, and then upgrade")
	case why != "":
		return refusef("%s; upgrade once that is done", why)
	}
	return nil
}

func (s *State) checkVersions(r *rollout, nodes []*node) error {
	to, cluster := r.Image.Kubernetes, s.plan.Image.Kubernetes
	whole := len(r.Only) == 0
	if whole && minor(to) < minor(cluster) {
		return invalidf("the image has Kubernetes %s, and the control plane has moved on to %s, from which only kiln restore leads back; other machines can go back with --only", to, cluster)
	}
	if !whole && minor(to) < minor(cluster)-kubeletSkew {
		return invalidf("the image has Kubernetes %s, which is more than %d minor versions behind the cluster's %s", to, kubeletSkew, cluster)
	}
	for _, n := range nodes {
		plane, has := n.rank() == rankControlPlane, n.Kubernetes
		switch {
		case plane && minor(to) > minor(has)+1:
			return invalidf("the image has Kubernetes %s and %s has %s, but minor versions cannot be skipped; go to 1.%d first", to, n.Name, has, minor(has)+1)
		case plane && !whole && (semver.Compare("v"+to, "v"+has) > 0 || r.means(n) && (to != has || to != cluster)):
			return invalidf("the image has Kubernetes %s and %s has %s, but control planes move together, and before all others; leave out --only", to, n.Name, has)
		case plane && r.runs(n) && r.means(n) && to != cluster:
			return invalidf("%s runs this image, but the control plane has begun to move to Kubernetes %s; finish that first, with an image that has it", n.Name, cluster)
		case n.Committed && whole && minor(has) < minor(to)-kubeletSkew:
			return invalidf("%s has Kubernetes %s, which would be more than %d minor versions behind %s; upgrade it with --only, or remove it", n.Name, has, kubeletSkew, to)
		case !s.votes(n) || !r.wants(n) || n.Booted.Etcd == "":
		case minor(r.Image.Etcd) < max(minor(n.Booted.Etcd), minor(s.cluster.Etcd)):
			return invalidf("the image has etcd %s, and the cluster's has moved on to 3.%d, from which only kiln restore leads back; set image.components.etcd.version",
				r.Image.Etcd, max(minor(n.Booted.Etcd), minor(s.cluster.Etcd)))
		case minor(r.Image.Etcd) > minor(n.Booted.Etcd)+1:
			return invalidf("the image has etcd %s and %s has %s, but minor versions cannot be skipped; set image.components.etcd.version", r.Image.Etcd, n.Name, n.Booted.Etcd)
		}
	}
	return nil
}

// checkMachines refuses for a machine that would be left without the new version's container images.
func (s *State) checkMachines(r *rollout, nodes []*node) error {
	for _, n := range nodes {
		switch why := r.unfit(n); {
		case !r.wants(n) || n.outsider() || n.silent:
		case why != "":
			return refusef("%s %s; replace the machine, or name the others with --only", n.Name, why)
		case n.Booted.OnTrial:
			return refusef("%s has yet to keep the image that it runs; wait until it is ready, or has gone back", n.Name)
		}
	}
	return nil
}

// names keeps a list short, whatever the cluster's size.
func names(nodes []*node) string {
	const most = 8
	var words []string
	for _, n := range nodes[:min(len(nodes), most)] {
		words = append(words, n.Name)
	}
	if len(nodes) > most {
		words = append(words, fmt.Sprintf("and %d more", len(nodes)-most))
	}
	return strings.Join(words, ", ")
}

func (r *rollout) leftOut(nodes []*node) (notes []string) {
	silent := slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return !r.wants(n) || !r.leavesOut(n) || !n.silent })
	if len(silent) > 0 {
		notes = append(notes, "Silent, and left out unless they return in time: "+names(silent)+". The same command upgrades them later.")
	}
	return notes
}

func (s *State) describeUpgrade(r *rollout) (steps, notes []string) {
	nodes := slices.SortedFunc(maps.Values(s.byName), byName)
	var ranks [rankNone][]*node
	var all []*node
	for _, n := range nodes {
		if r.wants(n) && !r.leavesOut(n) {
			ranks[n.rank()], all = append(ranks[n.rank()], n), append(all, n)
		}
	}
	drain := "drain as disruption budgets allow"
	if r.Force {
		drain = "drain whatever disruption budgets say"
	}
	add := func(nodes []*node, format string, args ...any) {
		if len(nodes) > 0 {
			steps = append(steps, fmt.Sprintf(format, args...)+": "+names(nodes))
		}
	}
	add(all, "have each machine check the image, write it to its idle slot and import its container images")
	add(ranks[rankEtcd], "reboot the etcd machines, one at a time")
	add(ranks[rankControlPlane], "%s, run kubeadm upgrade and reboot the control planes, one at a time", drain)
	if !r.AddonsDone {
		steps = append(steps, "give kube-proxy and CoreDNS the image's versions")
	}
	add(slices.Concat(ranks[rankEtcdNode], ranks[rankService]), "reboot, and first drain any that is a Node, one at a time")
	add(ranks[rankWorker], "%s and reboot the workers, %d at a time", drain, r.Batch)
	if len(steps) == 0 {
		steps = []string{"finish the turns that are out"}
	}
	notes = append(notes, fmt.Sprintf("A machine that is not ready %s after its reboot goes back to its old image, and the upgrade stops. A drain deletes pods that no controller owns.", time.Duration(r.Patience)*time.Second))
	return steps, slices.Concat(notes, s.warnings(r, all), r.leftOut(nodes))
}

func (s *State) warnings(r *rollout, going []*node) (notes []string) {
	if minor(r.Image.Kubernetes) > minor(s.plan.Image.Kubernetes) {
		notes = append(notes, fmt.Sprintf("Once the first control plane has run kubeadm upgrade, only a restore of the backup leads back to Kubernetes %s.", s.plan.Image.Kubernetes))
	}
	count := func(nodes []*node, d manifests.Duty) int {
		return len(slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return !n.plays(d) || n.outsider() || n.silent }))
	}
	_, voters := s.voters()
	if voters < 3 && slices.ContainsFunc(going, s.votes) || count(going, manifests.ControlPlane) == 1 && count(s.core, manifests.ControlPlane) == 1 {
		notes = append(notes, "The API is down while a control plane or etcd member restarts, since the cluster has none to spare. Pods keep running.")
	}
	if count(going, manifests.LB) > 0 && count(s.core, manifests.LB) == 1 {
		notes = append(notes, "The API is out of reach while the only live balancer reboots.")
	}
	if count(going, manifests.NFS) > 0 {
		notes = append(notes, "NFS volumes stall while their server reboots.")
	}
	return notes
}
