package formation

import (
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// upgradeTurn is the step that a node is at.
type upgradeTurn struct {
	Step   protocol.UpgradeStep `json:"step"`
	Number uint64               `json:"number"`
	First  bool                 `json:"first,omitempty"`

	waiting string
}

func (n *node) upgradeAt(steps ...protocol.UpgradeStep) bool {
	return n.Upgrade != nil && slices.Contains(steps, n.Upgrade.Step)
}

func (s *State) enterTurn(n *node, step protocol.UpgradeStep) {
	first := step == protocol.UpgradeKubeadm && n.plays(manifests.ControlPlane) && !slices.ContainsFunc(s.core, func(other *node) bool {
		return other.Committed && other.plays(manifests.ControlPlane) && s.rollout.runs(other)
	})
	n.Upgrade, s.rolling[n.Name] = &upgradeTurn{Step: step, Number: s.nextNumber(), First: first}, n
	s.save(n)
	s.wakeCore()
}

func (s *State) endTurn(n *node) {
	n.Upgrade = nil
	delete(s.rolling, n.Name)
	s.save(n)
	s.wakeCore()
}

// release ends a turn, by way of an uncordon if it may have cordoned.
func (s *State) release(n *node) {
	if n.Committed && !n.upgradeAt(protocol.UpgradeStage, protocol.UpgradeUncordon) {
		s.enterTurn(n, protocol.UpgradeUncordon)
	} else {
		s.endTurn(n)
	}
}

func (s *State) firstStep(n *node) protocol.UpgradeStep {
	if n.Committed {
		return protocol.UpgradeDrain
	}
	return protocol.UpgradeReboot
}

// reviewTurn ends a step for what the node's reports show, or their absence. It reports whether it did.
func (s *State) reviewTurn(n *node) bool {
	r := s.rollout
	switch {
	case n.Leaving != nil:
		s.endTurn(n)
	// Nothing has been changed on the machine yet.
	case n.upgradeAt(protocol.UpgradeStage, protocol.UpgradeDrain) && (n.silent || r.Stop != "" || r.runs(n)):
		s.release(n)
	case n.upgradeAt(protocol.UpgradeReboot) && r.runs(n) && (n.whole() || r.Stop != ""):
		s.note("upgraded", n.Name, "to %s", r.Image.Digest)
		s.sawEtcd(n)
		s.release(n)
	default:
		return false
	}
	return true
}

// sawEtcd notes the newest etcd that has had the cluster's data.
func (s *State) sawEtcd(n *node) {
	if version := s.rollout.Image.Etcd; s.votes(n) && minor(version) > minor(s.cluster.Etcd) {
		s.cluster.Etcd = version
		s.wakeCore()
		s.saveCluster()
	}
}

// Upgraded takes a node's word on a step of its own, or a control plane's on a job.
func (s *State) Upgraded(now time.Time, key string, report protocol.UpgradeReport) error {
	defer s.advance(now)
	from, err := s.hear(now, key)
	if err != nil || !s.upgrading() {
		return err
	}
	n, plane := s.rolling[report.Name], from.Committed && from.plays(manifests.ControlPlane)
	job := n == nil || n.upgradeAt(protocol.UpgradeDrain, protocol.UpgradeUncordon)
	switch r := s.rollout; {
	case n == nil && (report.ID != r.Addons || r.Addons == 0), n != nil && report.ID != n.Upgrade.Number:
	case job && !plane, !job && from != n:
		return refusef("that step of the upgrade is not %s's to do", from.Name)
	case n != nil:
		s.settleTurn(n, report)
	case report.Waiting != "" || report.Failure != "":
		s.awaitRollout(report.Waiting + report.Failure)
	default:
		r.Addons, r.AddonsDone, s.cluster.Moving, s.pending.WakeAll = 0, true, false, true
		s.awaitRollout("")
		s.saveRollout()
		s.saveCluster()
	}
	return nil
}

func (s *State) settleTurn(n *node, report protocol.UpgradeReport) {
	r, waiting := s.rollout, report.Waiting
	switch {
	case report.Failure != "":
		s.note("upgrade-failed", n.Name, "%s", report.Failure)
		s.stopRollout(n.Name + ": " + report.Failure)
		s.release(n)
		return
	case waiting != "", n.upgradeAt(protocol.UpgradeReboot):
	case n.upgradeAt(protocol.UpgradeStage):
		n.Staged = r.Number
		fallthrough
	case n.upgradeAt(protocol.UpgradeUncordon), n.upgradeAt(protocol.UpgradeDrain) && r.Stop != "":
		s.release(n)
		return
	default:
		if n.upgradeAt(protocol.UpgradeKubeadm) && n.plays(manifests.ControlPlane) {
			s.movedControlPlane(n)
		}
		// A drain can take hours. Whoever did the step says so again until it is taken.
		if waiting = s.unsafeFor(n, n.rank()); waiting == "" {
			s.enterTurn(n, s.stepAfter(n))
			return
		}
	}
	if n.Upgrade.waiting != waiting {
		n.Upgrade.waiting, s.pending.Status = waiting, true
	}
}

func (s *State) stepAfter(n *node) protocol.UpgradeStep {
	// An older kubeadm does not read the cluster's configuration, and the kubelet's stays as it is.
	older := len(s.rollout.Only) > 0 && s.rollout.Image.Kubernetes != s.plan.Image.Kubernetes
	if n.upgradeAt(protocol.UpgradeDrain) && !older {
		return protocol.UpgradeKubeadm
	}
	return protocol.UpgradeReboot
}

// movedControlPlane is the point of no return: an API server of the new version has written to etcd.
func (s *State) movedControlPlane(n *node) {
	s.sawEtcd(n)
	if version := s.rollout.Image.Kubernetes; version != s.plan.Image.Kubernetes {
		s.cluster.Moving = true
		s.saveCluster()
		s.setKubernetes(version)
	}
}

// sawBooted follows a report of the image that n runs.
func (s *State) sawBooted(n *node) {
	version := n.Booted.Kubernetes
	if version == "" {
		return
	}
	if version != n.Kubernetes {
		n.Kubernetes = version
		s.save(n)
	}
	// The store may come from a backup that is older than an upgrade.
	other := func(n *node) bool { return n.rank() == rankControlPlane && n.Kubernetes != version }
	if n.rank() == rankControlPlane && !s.upgrading() && !s.cluster.Moving && !slices.ContainsFunc(s.core, other) {
		s.setKubernetes(version)
	}
}

// upgrader is the control plane that does the jobs.
func (s *State) upgrader() *node {
	for _, n := range s.core {
		if n.serves() && n.Leaving == nil && !n.upgradeAt(protocol.UpgradeKubeadm, protocol.UpgradeReboot) {
			return n
		}
	}
	return nil
}

func (s *State) orderUpgrade(n *node, o *protocol.DesiredState) {
	if n.Late {
		o.LeastEtcd = s.cluster.Etcd
	}
	r := s.rollout
	switch {
	case r == nil:
		return
	case !s.upgrading():
		if build, _ := r.Image.Build(n.Booted.Arch); r.Stop == "" && len(r.Only) == 0 {
			o.Upgraded = build.RootHash
		}
		return
	case n.upgradeAt(protocol.UpgradeStage, protocol.UpgradeKubeadm, protocol.UpgradeReboot):
		o.Upgrade = &protocol.Upgrade{ID: n.Upgrade.Number, Step: n.Upgrade.Step, Image: r.Image, First: n.Upgrade.First, PatienceSeconds: r.Patience}
	}
	if !n.capped() || n != s.upgrader() {
		return
	}
	if r.Addons != 0 {
		o.UpgradeJobs = append(o.UpgradeJobs, protocol.UpgradeJob{ID: r.Addons, Step: protocol.UpgradeAddons})
	}
	for _, other := range s.turnsOut() {
		if other.upgradeAt(protocol.UpgradeDrain, protocol.UpgradeUncordon) {
			o.UpgradeJobs = append(o.UpgradeJobs, protocol.UpgradeJob{ID: other.Upgrade.Number, Step: other.Upgrade.Step, Name: other.Name, Force: r.Force})
		}
	}
}

// abandonRollout is for records that come from a backup: their turns may have ended long ago.
func (s *State) abandonRollout() {
	s.stopRollout("the rendezvous was restored from a backup")
	for _, n := range s.turnsOut() {
		if !n.upgradeAt(protocol.UpgradeUncordon) {
			s.release(n)
		}
	}
}
