package formation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// stagingAtOnce spares the registry, or the rendezvous, a whole cluster's downloads at a time.
const stagingAtOnce = 32

// tickUpgrade gives the turns. Like tickRemovals it changes few nodes at a time.
func (s *State) tickUpgrade(now time.Time) {
	if !s.upgrading() {
		return
	}
	changed := 0
	for _, n := range s.turnsOut() {
		if changed < forgetBatch && s.reviewTurn(n) {
			changed++
		}
	}
	if s.rollout.Stop == "" && s.giveTurns() || len(s.rolling) > 0 {
		return
	}
	s.rollout.Ended, s.rollout.Addons, s.pending.WakeAll = now, 0, true
	s.saveRollout()
	s.note("upgrade-ended", "", "%s: %s", s.rollout.Image.Digest, cmp.Or(s.rollout.Stop, "done"))
}

// giveTurns reports whether anything is left to do.
func (s *State) giveTurns() bool {
	r := s.rollout
	var unstaged, due []*node
	next, staging, busy, lacking := rankNone, 0, 0, false
	if !r.AddonsDone {
		next = rankAddons
	}
	for _, n := range s.byKey {
		switch {
		case n.Upgrade == nil && (!r.wants(n) || r.leavesOut(n)):
			continue
		case n.upgradeAt(protocol.UpgradeStage):
			staging++
		case n.Upgrade != nil:
			busy++
		case n.Staged != r.Number:
			unstaged = append(unstaged, n)
		default:
			due = append(due, n)
		}
		next = min(next, n.rank())
		lacking = lacking || n.Staged != r.Number && !n.outsider()
	}
	// Until a node is heard, what the store says of it may be old.
	ready := func(all []*node, room int, may func(*node) bool) []*node {
		all = slices.DeleteFunc(all, func(n *node) bool { return !n.live() || !may(n) })
		slices.SortFunc(all, func(a, b *node) int { return cmp.Or(cmp.Compare(a.rank(), b.rank()), byName(a, b)) })
		return all[:max(min(len(all), room, forgetBatch), 0)]
	}
	for _, n := range ready(unstaged, stagingAtOnce-staging, func(n *node) bool { return r.unfit(n) == "" }) {
		s.enterTurn(n, protocol.UpgradeStage)
	}

	room := 1
	if next == rankWorker {
		room = r.Batch
	}
	why := cmp.Or(s.removing(), s.unsafeFor(nil, next))
	// kube-proxy and CoreDNS move on every node at once, long before most nodes' turns.
	if why == "" && lacking && next <= rankAddons {
		why = "waiting until every machine has the image"
	}
	switch {
	case why != "":
	case next == rankAddons && r.Addons == 0:
		r.Addons = s.nextNumber()
		s.saveRollout()
		s.wakeCore()
	case next == rankAddons:
		return true
	default:
		for _, n := range ready(due, room-busy, func(n *node) bool { return n.rank() == next }) {
			s.enterTurn(n, s.firstStep(n))
			busy++
		}
	}
	if busy > 0 {
		why = ""
	}
	s.awaitRollout(why)
	return next != rankNone
}

func (s *State) awaitRollout(why string) {
	if s.rollout.waiting != why {
		s.rollout.waiting, s.pending.Status = why, true
	}
}

// removing names a removal that an upgrade must wait for. That of a dead worker is none.
func (s *State) removing() string {
	for _, n := range s.underWay() {
		if n.capped() || !n.silent {
			return n.Name + " is being removed"
		}
	}
	return ""
}

// unsafeFor says why a machine of that rank may not go down now. going is that machine, once it is chosen.
func (s *State) unsafeFor(going *node, rank int) string {
	if rank > rankEtcdNode {
		if rank != rankNone && !s.serving() {
			return "no API server is ready"
		}
		return ""
	}
	if l := s.cluster.Lease; l != nil {
		return s.byKey[l.Key].Name + " is joining"
	}
	for _, n := range s.core {
		switch {
		case n == going, !n.capped(), n.outsider() && !s.halfJoined(n):
		case n.silent:
			return fmt.Sprintf("%s is silent; bring it back, or run kiln node remove %[1]s", n.Name)
		// Its join may be waiting for this very upgrade.
		case n.unjoined() && !s.halfJoined(n) && n.live() && n.EtcdReady:
		case !n.whole():
			return n.Name + " is not ready"
		}
	}
	return ""
}

// whole reports whether n does all that its duties ask.
func (n *node) whole() bool {
	return n.live() && n.Phase == protocol.PhaseReady && (n.Serving || !n.plays(manifests.ControlPlane)) && (n.EtcdReady || !n.Member)
}

// voterIsAway reports whether an upgrade has a control plane or an etcd member in hand.
func (s *State) voterIsAway() bool {
	return slices.ContainsFunc(s.core, func(n *node) bool {
		return n.capped() && !n.unjoined() && n.upgradeAt(protocol.UpgradeDrain, protocol.UpgradeKubeadm, protocol.UpgradeReboot)
	})
}
