package agent

import (
	"net/netip"
	"slices"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// action is the next thing that a node does on its way to being a member.
type action string

const (
	actNothing action = "nothing"
	actWait    action = "wait"
	actWipe    action = "wipe"
	actInit    action = "init"
	actJoin    action = "join"
	actCommit  action = "commit"
	// actStuck is for a node that the rendezvous counts as a member and whose disk does not.
	actStuck action = "stuck"
)

// next decides from the disk first. The desired state can be stale, so it never makes a
// node wipe finished work: only the answer to its commit does.
func next(s stage, step protocol.Step) action {
	switch {
	case s == stageMember:
		return actNothing
	case s == stageInitDone, s == stageJoinDone:
		return actCommit
	case s == stageInit:
		return actWipe
	case step == protocol.StepInit && s == stageNew:
		return actInit
	case step == protocol.StepJoin:
		return actJoin
	case step == protocol.StepRun, step == protocol.StepInit:
		return actStuck
	default:
		return actWait
	}
}

// etcdMember is one line of etcdctl's member list.
type etcdMember struct {
	ID        uint64   `json:"ID"`
	PeerURLs  []string `json:"peerURLs"`
	IsLearner bool     `json:"isLearner"`
}

func peerURL(a netip.Addr) string { return "https://" + netip.AddrPortFrom(a, 2380).String() }

// planEtcd is for the one control plane that holds the lease to join. It says which
// members earlier tries have left in the way, and whether this machine's own
// member has a vote and data, and so must be kept.
func planEtcd(members []etcdMember, o protocol.DesiredState, hasData bool, answers func(peerURL string) bool) (remove []uint64, keep bool) {
	for _, m := range members {
		at := func(a netip.Addr) bool { return slices.Contains(m.PeerURLs, peerURL(a)) }
		own := at(o.Machine.IP)
		committed := slices.ContainsFunc(o.ControlPlanes, func(cp protocol.Peer) bool { return at(cp.Address) })
		switch {
		case own && hasData && !m.IsLearner:
			keep = true
		case committed:
		case own, m.IsLearner, !slices.ContainsFunc(m.PeerURLs, answers):
			remove = append(remove, m.ID)
		}
	}
	return remove, keep
}

func without(peers []protocol.Peer, name string) []protocol.Peer {
	return slices.DeleteFunc(slices.Clone(peers), func(p protocol.Peer) bool { return p.Name == name })
}
