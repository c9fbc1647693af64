package agent

import (
	"net/netip"
	"slices"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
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

// next decides from the disk first. DesiredState can be stale, so they never make a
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

// backends are the addresses behind the node's loopback balancer.
func backends(f facts) []string {
	o := f.DesiredState
	api := func(a netip.Addr) string { return netip.AddrPortFrom(a, protocol.APIPort).String() }
	var list []string
	if o.Machine.Plays(manifests.ControlPlane) {
		list = append(list, api(o.Machine.IP))
	}
	// Until its commit, a candidate must not touch a cluster that another has made.
	if f.Stage == stageInit || f.Stage == stageInitDone {
		return list
	}
	switch endpoint := o.Cluster.Endpoint; endpoint.Mode {
	case manifests.EndpointExternal, manifests.EndpointVIP:
		list = append(list, manifests.WithPort(endpoint.Address, protocol.APIPort))
	case manifests.EndpointLB:
		for _, b := range o.Balancers {
			list = append(list, api(b.Address))
		}
	default:
		// The cluster's own list follows changes without the rendezvous, but
		// shrinks as API servers stop, so neither would do alone.
		list = append(list, f.APIServers...)
		for _, cp := range o.ControlPlanes {
			list = append(list, cp.API().String())
		}
	}
	slices.Sort(list)
	return slices.Compact(list)
}

// etcdMember is one line of etcdctl's member list.
type etcdMember struct {
	ID        uint64   `json:"ID"`
	PeerURLs  []string `json:"peerURLs"`
	IsLearner bool     `json:"isLearner"`
}

func peerURL(a netip.Addr) string { return "https://" + netip.AddrPortFrom(a, 2380).String() }

// planEtcd is for the one control plane whose turn it is to join. It says which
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
