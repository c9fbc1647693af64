package apply

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
)

// lag sorts the machines that do not run the manifest, each list by name.
type lag struct {
	// changing have a step. keyHolders and others wait for one. away are silent.
	changing, keyHolders, others, away []*membership.Node
	shared                             []protocol.Part
}

func (p *Planner) idle() bool {
	return !p.core.Election.Formed() || p.roster.Wiped() || p.stored.Frozen
}

func (p *Planner) lag() (l lag) {
	if p.idle() {
		return l
	}
	spec := p.roster.Spec()
	for _, n := range p.roster.Select(func(n *membership.Node) bool { return n.Changing != nil || p.behind(spec, n) != nil }) {
		switch {
		case n.Changing != nil:
			l.changing = append(l.changing, n)
		case n.Silent:
			l.away = append(l.away, n)
		case n.HoldsKeys():
			l.keyHolders = append(l.keyHolders, n)
		default:
			l.others = append(l.others, n)
		}
	}
	l.shared = p.sharedBehind(spec)
	return l
}

// Tick implements rollout.Planner. When no step is due it changes labels and taints.
func (p *Planner) Tick(time.Time) {
	if p.idle() {
		return
	}
	p.noteShared()
	p.noteEtcd()
	l := p.lag()
	for _, n := range l.changing {
		// A worker that never began was off already, so the change is not what silenced it.
		if n.Silent && (n.Leaving != nil || changesCluster(n) || !n.HoldsKeys() && !n.Changing.Begun) {
			p.recall(n)
			return
		}
	}
	next, shared, _ := p.next(l)
	for _, n := range next {
		n.Changing = &membership.ApplyStep{Number: p.core.NextNumber(), Shared: shared}
		p.roster.Save(n)
	}
	if len(next) > 0 {
		return
	}
	due := p.roster.Select(func(n *membership.Node) bool { return labelsBehind(p.roster.Spec(), n) })
	for _, n := range due[:min(len(due), rollout.PerTick)] {
		p.core.Tasks.Relabel(n)
	}
}

// noteShared takes the cluster to run the served manifest, until another is applied.
func (p *Planner) noteShared() {
	if p.stored.Shared == nil {
		p.stored.Shared = maps.Clone(p.roster.Spec().SharedParts())
		p.save()
	}
}

// noteEtcd waits for the list to be whole and healthy, so that a replacement restarts the API servers once.
func (p *Planner) noteEtcd() {
	var members []protocol.Peer
	for _, n := range p.roster.EtcdMembers() {
		members = append(members, protocol.Peer{Address: n.Address})
	}
	slices.SortFunc(members, func(a, b protocol.Peer) int { return a.Address.Compare(b.Address) })
	if len(members) != p.roster.Spec().Etcd || slices.Equal(members, p.stored.Etcd) || p.stored.Etcd != nil && p.core.Election.UnreadyEtcd() != nil {
		return
	}
	if p.stored.Etcd != nil {
		p.stored.Moves++
		p.core.Journal.WakeAll()
	}
	p.stored.Etcd = members
	p.save()
}

// next goes through the stages: etcd machines and control planes, kubeadm's
// ConfigMaps, the other machines, and last kube-proxy and CoreDNS, whose pods run on those.
func (p *Planner) next(l lag) (next []*membership.Node, shared []protocol.Part, waiting string) {
	switch conflict := p.core.Conflict(p, rollout.Settings); {
	case p.stored.Stopped != "", slices.ContainsFunc(l.changing, (*membership.Node).HoldsKeys):
		return nil, nil, ""
	case conflict != nil:
		return nil, nil, "waiting, since " + conflict.What
	case len(l.keyHolders) > 0:
		next, waiting = p.nextKeyHolder(l.keyHolders)
		return next, nil, waiting
	case slices.Contains(l.shared, protocol.PartKubeadm):
		shared = []protocol.Part{protocol.PartKubeadm}
	case len(l.others)+len(l.changing) > 0:
		return p.nextBatch(l), nil, ""
	case len(l.shared) == 0:
		return nil, nil, ""
	default:
		shared = l.shared
	}
	if n := p.core.Election.Holder(); n != nil {
		return nil, nil, "waiting while " + n.Name + " joins"
	}
	if n := p.core.Executor.Node(); n != nil {
		return []*membership.Node{n}, shared, ""
	}
	return nil, nil, "waiting for a control plane whose API server is ready"
}

func (p *Planner) nextKeyHolder(waiting []*membership.Node) (next []*membership.Node, why string) {
	// etcd's machines go first, as etcd does on a control plane.
	for _, member := range []bool{true, false} {
		for _, n := range waiting {
			if n.Member != member || !n.Live() {
				continue
			}
			obstacles := p.core.Gate.Obstacles(n, rollout.Restart)
			if obstacles == "" || p.mending(n) {
				return []*membership.Node{n}, ""
			}
			why = cmp.Or(why, n.Name+" waits until the others are healthy: "+obstacles)
		}
	}
	return nil, why
}

// mending reports whether a step could take nothing away, since what it restarts is down.
// Without it, no manifest could mend what has broken two machines.
func (p *Planner) mending(n *membership.Node) bool {
	if p.core.Election.Holder() != nil || n.Serving || n.Member && n.EtcdReady {
		return false
	}
	if n.Member || !slices.Contains(p.behind(p.roster.Spec(), n), protocol.PartEtcd) {
		return true
	}
	// Its etcd may be the vote that another's API server lives on.
	return !slices.ContainsFunc(p.roster.Infra(), func(other *membership.Node) bool { return other.Serving && !other.Silent })
}

// nextBatch lets one machine of each role go ahead alone.
func (p *Planner) nextBatch(l lag) (next []*membership.Node) {
	room := batchSize(p.roster, p.stored.Batch) - len(l.changing)
	for _, n := range l.others {
		if len(next) >= room {
			break
		}
		rival := func(other *membership.Node) bool {
			// Balancers stand in for each other.
			return other.Role == n.Role && !slices.Contains(p.stored.Proven, n.Role) || n.Infra() && other.Infra()
		}
		if n.Live() && !slices.ContainsFunc(l.changing, rival) && !slices.ContainsFunc(next, rival) && p.core.Gate.Obstacles(n, rollout.Restart) == "" {
			next = append(next, n)
		}
	}
	return next
}

func batchSize(roster *membership.Roster, asked int) int {
	return rollout.Batch(asked, roster.Len()-len(roster.Infra()), largestBatch)
}

// Status also counts the Nodes whose labels and taints are on their way.
func (p *Planner) Status() (status protocol.ChangeStatus) {
	if p.stored.Frozen {
		return protocol.ChangeStatus{Frozen: true, Progress: []string{"the manifest is a backup's, so settings and add-ons stay as they are until the next kiln apply"}}
	}
	l, spec := p.lag(), p.roster.Spec()
	status.Behind, status.Stopped = len(l.keyHolders)+len(l.others)+min(len(l.shared), 1), p.stored.Stopped
	for _, n := range l.changing {
		parts, doing := n.Changing.Shared, n.Changing.Doing
		if parts == nil {
			parts, status.Behind = p.behind(spec, n), status.Behind+1
		}
		if n.Silent {
			doing = "went silent while changing (bring it back, or run kiln node remove " + n.Name + ")"
		}
		status.Progress = append(status.Progress, n.Name+": "+cmp.Or(doing, change.Describe(parts), "finishing"))
	}
	if _, _, waiting := p.next(l); waiting != "" && status.Behind > 0 {
		status.Progress = append(status.Progress, waiting)
	}
	if count := len(p.roster.Select(func(n *membership.Node) bool {
		_, onlyRelabels := p.core.Tasks.Outstanding(n)
		return onlyRelabels || labelsBehind(spec, n)
	})); count > 0 {
		status.Behind += count
		status.Progress = append(status.Progress, fmt.Sprintf("Nodes that wait for their labels and taints: %d", count))
	}
	for _, n := range l.away {
		status.Away = append(status.Away, n.Name)
	}
	return status
}
