package formation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// lag sorts the machines that do not run the manifest, each list by name.
type lag struct {
	// changing have a turn. core and others are live and wait for one. away are silent.
	changing, core, others, away []*node
	shared                       []protocol.Part
}

func (s *State) lag() (l lag) {
	if !s.Formed() || s.cluster.Wiped || s.change.Frozen {
		return l
	}
	for _, n := range s.byKey {
		switch {
		case n.Changing != nil:
			l.changing = append(l.changing, n)
		case s.behind(&s.plan, n) == nil:
		case n.silent:
			l.away = append(l.away, n)
		case n.capped():
			l.core = append(l.core, n)
		default:
			l.others = append(l.others, n)
		}
	}
	for _, list := range [][]*node{l.changing, l.core, l.others, l.away} {
		slices.SortFunc(list, byName)
	}
	l.shared = s.sharedBehind(&s.plan)
	return l
}

// changing reports whether a changed manifest has yet to reach all that it can.
func (s *State) changing() bool {
	l := s.lag()
	return len(l.changing)+len(l.core)+len(l.others)+len(l.shared) > 0
}

// tickChange hands out the turns that are due, and new labels and taints.
func (s *State) tickChange() {
	if !s.Formed() || s.cluster.Wiped || s.change.Frozen {
		return
	}
	s.noteShared()
	s.noteEtcd()
	l := s.lag()
	for _, n := range l.changing {
		// A worker that never began was off already, so the change is not what silenced it.
		if n.silent && (n.Leaving != nil || n.Changing.Shared != nil || !n.capped() && !n.Changing.Begun) {
			// Another control plane does the cluster's parts again, whatever the manifest has become.
			for _, p := range n.Changing.Shared {
				s.change.Shared[p] = ""
			}
			n.Changing = nil
			s.save(n)
			s.saveChange()
			return
		}
	}
	next, shared, _ := s.nextTurns(l)
	for _, n := range next {
		n.Changing = &turn{Number: s.nextNumber(), Shared: shared}
		s.save(n)
	}
	if len(next) == 0 {
		s.tickMarks()
	}
}

// noteShared takes the cluster to run the served manifest, until another is applied.
func (s *State) noteShared() {
	if s.change.Shared == nil {
		s.change.Shared = maps.Clone(s.plan.sharedParts())
		s.saveChange()
	}
}

// noteEtcd waits for the list to be whole and healthy, so that a replacement restarts the API servers once.
func (s *State) noteEtcd() {
	var members []protocol.Peer
	for _, n := range s.etcdMembers() {
		members = append(members, protocol.Peer{Address: n.Address})
	}
	slices.SortFunc(members, func(a, b protocol.Peer) int { return a.Address.Compare(b.Address) })
	if len(members) != s.plan.etcd || slices.Equal(members, s.change.Etcd) || s.change.Etcd != nil && s.unreadyEtcd() != nil {
		return
	}
	if s.change.Etcd != nil {
		s.change.Moves++
		s.pending.WakeAll = true
	}
	s.change.Etcd = members
	s.saveChange()
}

// nextTurns goes through the stages: etcd machines and control planes, kubeadm's
// ConfigMaps, the other machines, and last kube-proxy and CoreDNS, whose pods run on those.
func (s *State) nextTurns(l lag) (next []*node, shared []protocol.Part, waiting string) {
	switch {
	case s.change.Stopped != "", slices.ContainsFunc(l.changing, (*node).capped):
		return nil, nil, ""
	case s.upgrading() || s.cluster.Moving:
		return nil, nil, "waiting for the upgrade to end"
	case len(l.core) > 0:
		next, waiting = s.nextCore(l.core)
		return next, nil, waiting
	case slices.Contains(l.shared, protocol.PartKubeadm):
		shared = []protocol.Part{protocol.PartKubeadm}
	case len(l.others)+len(l.changing) > 0:
		return s.nextBatch(l), nil, ""
	case len(l.shared) == 0:
		return nil, nil, ""
	default:
		shared = l.shared
	}
	if lease := s.cluster.Lease; lease != nil {
		return nil, nil, "waiting while " + s.byKey[lease.Key].Name + " joins"
	}
	for _, n := range s.core {
		if n.serves() && n.Leaving == nil {
			return []*node{n}, shared, ""
		}
	}
	return nil, nil, "waiting for a control plane whose API server is ready"
}

func (s *State) nextCore(waiting []*node) (next []*node, why string) {
	// etcd's machines go first, as etcd does on a control plane.
	rank := func(n *node) int {
		if n.Member {
			return 0
		}
		return 1
	}
	for _, n := range slices.SortedStableFunc(slices.Values(waiting), func(a, b *node) int { return rank(a) - rank(b) }) {
		if !n.live() {
			continue
		}
		unfit := s.unfitBeside(n)
		if len(unfit) == 0 || s.mending(n) {
			return []*node{n}, ""
		}
		why = cmp.Or(why, fmt.Sprintf("%s waits until the others are healthy: %s", n.Name, strings.Join(unfit, ", ")))
	}
	return nil, why
}

// unfitBeside says which other control planes and etcd machines cannot be counted on.
func (s *State) unfitBeside(n *node) (unfit []string) {
	for _, other := range s.core {
		var why string
		switch controlPlane := other.plays(manifests.ControlPlane); {
		case other == n, !other.capped():
		case other.Leaving != nil:
			why = "is being removed"
		case s.holds(other), controlPlane && s.halfJoined(other):
			why = "has yet to finish its join (if it cannot, run kiln node remove " + other.Name + ")"
		case !other.Member && !other.Committed:
		case !other.live():
			why = "is silent (bring it back, or run kiln node remove " + other.Name + ")"
		case other.Member && !other.EtcdReady:
			why = "has no healthy etcd"
		case controlPlane && other.Committed && !other.Serving:
			why = "has no ready API server"
		}
		if why != "" {
			unfit = append(unfit, other.Name+" "+why)
		}
	}
	return unfit
}

// mending reports whether a turn could take nothing away, since what it restarts is down.
// Without it, no manifest could mend what has broken two machines.
func (s *State) mending(n *node) bool {
	if s.cluster.Lease != nil || n.Serving || n.Member && n.EtcdReady {
		return false
	}
	if n.Member || !slices.Contains(s.behind(&s.plan, n), protocol.PartEtcd) {
		return true
	}
	// Its etcd may be the vote that another's API server lives on.
	return !slices.ContainsFunc(s.core, func(other *node) bool { return other.Serving && !other.silent })
}

// nextBatch lets one machine of each role go ahead alone.
func (s *State) nextBatch(l lag) (next []*node) {
	room := s.batchSize(s.change.Batch) - len(l.changing)
	for _, n := range l.others {
		if len(next) >= room {
			break
		}
		rival := func(other *node) bool {
			// Balancers stand in for each other.
			return other.Role == n.Role && !slices.Contains(s.change.Proven, n.Role) || n.inCore() && other.inCore()
		}
		if n.live() && !slices.ContainsFunc(l.changing, rival) && !slices.ContainsFunc(next, rival) {
			next = append(next, n)
		}
	}
	return next
}

func (s *State) batchSize(asked int) int {
	return batchOf(asked, len(s.byKey)-len(s.core), largestBatch)
}

// batchOf is how many workers go at once in a rollout of either kind: a tenth, unless the operator has said.
func batchOf(asked, workers, most int) int { return cmp.Or(asked, min(max(workers/10, 1), most)) }
