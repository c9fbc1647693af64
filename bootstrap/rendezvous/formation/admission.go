package formation

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// Limits on what credentials that have no count can add.
const (
	maxNodes     = 20000
	maxBalancers = 32
)

// Application is an enrolment whose credential is genuine and whose key is proven.
type Application struct {
	protocol.Enrolment
	Claim protocol.Claim
	// Key is the fingerprint of the machine's key.
	Key string
	// Source is where the connection came from.
	Source netip.Addr
}

// identity is what admission binds together. The duties are kept here so that
// no later manifest can promote a node.
type identity struct {
	Name       string           `json:"name"`
	Role       string           `json:"role"`
	Runs       []manifests.Duty `json:"runs"`
	Key        string           `json:"key"`
	Address    netip.Addr       `json:"address"`
	Kubernetes string           `json:"kubernetes"`
	// Member means a member of an etcd that kubeadm does not run.
	Member bool `json:"member,omitempty"`
}

// Enrol admits a machine and returns its name. A key that is already admitted
// keeps its name, even when its credential has expired since.
func (s *State) Enrol(now time.Time, a Application) (string, error) {
	defer s.advance(now)
	a.Kubernetes = strings.TrimPrefix(a.Kubernetes, "v")
	if s.revoked[a.Key] {
		s.hearLost(now, a.Key)
		return "", s.shutOut(a.Key)
	}
	if n := s.byKey[a.Key]; n != nil {
		return s.enrolAgain(now, n, a)
	}
	if s.cluster.Wiped {
		return "", refusef("this cluster was wiped; a new one needs a new state folder, and user-data rendered from that")
	}
	s.expireLease(now)
	name := s.nameFor(a)
	if err := s.checkStraggler(now, name, a); err != nil {
		return "", err
	}
	if err := s.admit(now, name, a); err != nil {
		s.turnAway(now, name, a, err)
		return "", err
	}
	delete(s.applicants, a.Key)
	return name, nil
}

func (s *State) enrolAgain(now time.Time, n *node, a Application) (string, error) {
	if a.Claim.Role != n.Role || a.Claim.Cluster != s.plan.Name {
		return "", refusef("this machine was admitted as %s in the role %s of %s; to be anything else it needs a fresh disk", n.Name, n.Role, s.plan.Name)
	}
	if n.Kubernetes != a.Kubernetes {
		n.Kubernetes = a.Kubernetes
		s.save(n)
	}
	_, err := s.hear(now, n.Key)
	return n.Name, err
}

func refusef(format string, args ...any) error {
	return protocol.Errorf(protocol.CodeRefused, format, args...)
}

func (s *State) admit(now time.Time, name string, a Application) error {
	if err := cmp.Or(s.checkClaim(now, a.Claim), s.checkSource(a.Source)); err != nil {
		return err
	}
	machine, err := s.machineFor(name, a)
	if err != nil {
		return err
	}
	n := &node{
		identity: identity{name, machine.Role, machine.Runs, a.Key, cmp.Or(machine.IP, a.Address), a.Kubernetes, s.plan.member(machine)},
		progress: progress{Phase: protocol.PhaseEnrolled, Since: now},
		seen:     now, heard: true,
	}
	seat, err := s.findSeat(now, n)
	if err != nil {
		return err
	}
	if err := s.checkAddress(n, n.Address, seat.leaving); err != nil {
		return err
	}
	approved := s.approved(now, name, a.Key)
	switch {
	case approved:
		s.dropApproval(name)
	case seat.vacated:
		return protocol.Errorf(protocol.CodePending, "its place fell vacant after the cluster formed; admit it with kiln node approve %s", name)
	case s.plan.Rendezvous.Admission.Approval == manifests.ApprovalManual:
		return protocol.Errorf(protocol.CodePending, "rendezvous.admission.approval is manual; admit it with kiln node approve %s", name)
	}
	if seat.leaving != nil {
		s.note("replaced", seat.leaving.Name, "it went before its commit, and %s takes its place", name)
		s.remove(seat.leaving)
	} else if seat.vacated {
		s.cluster.Vacant[seat.place]--
		s.saveCluster()
	}
	n.Late = n.Member && s.etcdFixed()
	s.index(n)
	s.save(n)
	s.pending.WakeAll = s.pending.WakeAll || n.listed()
	s.note("admitted", name, "as %s at %s, with key %s, from %s", n.Role, n.Address, shortKey(n.Key), a.Source)
	return nil
}

// listed reports whether every node's orders may name n.
func (n *node) listed() bool {
	return n.plays(manifests.LB) || n.Member || n.plays(manifests.ControlPlane) && n.Committed
}

func (s *State) checkSource(source netip.Addr) error {
	subnets := s.plan.Rendezvous.Admission.Subnets
	if len(subnets) > 0 && !slices.ContainsFunc(subnets, func(p manifests.Subnet) bool { return p.Contains(source) }) {
		return refusef("it calls from %s, which is outside rendezvous.admission.subnets", source)
	}
	return nil
}

// machineFor returns what the credential may be under that name.
func (s *State) machineFor(name string, a Application) (manifests.Machine, error) {
	role, known := s.plan.roles[a.Claim.Role]
	machine, _ := s.plan.machine(name, a.Claim.Role)
	_, declared := s.plan.nodes[name]
	var err error
	switch {
	case !known:
		err = refusef("the manifest that the rendezvous serves has no role %q; add it and run kiln apply", a.Claim.Role)
	case a.Claim.Node != "" && !declared:
		err = refusef("the manifest that the rendezvous serves has no node %q; add it and run kiln apply", name)
	case a.Name != "" && a.Name != name:
		err = refusef("its credential is for %s and no other name", name)
	case !s.usableName(name), s.posesAsAPI(name, a.Claim.Role):
		err = refusef("it asks for a name that no node may have; use up to %d of a-z, 0-9, dots and dashes, and no name of the API server or a Service", maxName)
	case machine.Role != a.Claim.Role:
		err = refusef("the name %s is declared for the role %s, but its credential is for %s; give the machine another name", name, machine.Role, a.Claim.Role)
	case a.Claim.Node == "" && slices.ContainsFunc(machine.Runs, func(d manifests.Duty) bool { return d != manifests.Worker && !role.Plays(d) }):
		err = refusef("%s runs more than its role does, so the role's credential cannot claim it; boot it with the user-data of kiln render --node %[1]s", name)
	}
	return machine, err
}

// seat is a machine's way in.
type seat struct {
	place string
	// leaving is the node that must give way.
	leaving *node
	// vacated means that the seat needs approval.
	vacated bool
}

func (s *State) findSeat(now time.Time, n *node) (seat, error) {
	place, seats := s.plan.place(n.Name, n.Role)
	if old := s.byName[n.Name]; old != nil {
		if old.Role != n.Role || !s.displaceable(now, old) {
			return seat{}, refusef("the name %s is taken by the machine with key %s at %s; give this one another name, or if that one is gone for good, run kiln node remove %[1]s", n.Name, shortKey(old.Key), old.Address)
		}
		return seat{place, old, s.Formed() && !old.Absent}, nil
	}
	if !n.capped() {
		return seat{}, s.checkRoom(n)
	}
	var gone *node
	free := seats
	for _, other := range s.core {
		if p, _ := s.plan.place(other.Name, other.Role); p == place {
			free--
			if s.displaceable(now, other) && (gone == nil || other.Absent && !gone.Absent) {
				gone = other
			}
		}
	}
	switch {
	case free > s.cluster.Vacant[place]:
		return seat{place: place}, nil
	case gone != nil && (!s.Formed() || gone.Absent):
		return seat{place, gone, false}, nil
	case free > 0:
		return seat{place, nil, true}, nil
	case gone != nil:
		return seat{place, gone, true}, nil
	}
	return seat{}, refusef("every place of the role %s is filled or kept for a named node (count: %d); raise the count and run kiln apply, or free a place with kiln node remove", n.Role, s.plan.Roles[n.Role].Count)
}

func (s *State) checkRoom(n *node) error {
	if len(s.byKey) >= maxNodes {
		return refusef("the rendezvous holds %d nodes, which is its limit; free some with kiln node revoke", maxNodes)
	}
	balancers := 0
	for _, other := range s.core {
		if other.plays(manifests.LB) {
			balancers++
		}
	}
	if n.plays(manifests.LB) && balancers >= maxBalancers {
		return refusef("the cluster has %d balancers, which is the limit; free one with kiln node revoke", maxBalancers)
	}
	return nil
}

// displaceable reports whether n went before it became part of anything.
func (s *State) displaceable(now time.Time, n *node) bool {
	return n.capped() && !n.Committed && !s.holds(n) && (n.Absent || s.gone(now, n)) &&
		(!n.Member || !s.etcdFixed())
}

// remove forgets a node, and has the cluster forget it too.
func (s *State) remove(n *node) {
	if s.holds(n) {
		s.endLease("its holder was removed")
	}
	if n.Member {
		s.loseMember()
	}
	if s.Formed() && (n.inKubernetes() || s.votes(n)) {
		n.Attempt = 0
		c := s.addTask(n)
		c.Revoked, c.Voter = true, s.votes(n)
	}
	s.touch(n)
	s.pending.WakeAll = s.pending.WakeAll || n.listed()
	if n.Leaving != nil {
		delete(s.leaving, n.Name)
		s.wakeCore()
	}
	if n.Upgrade != nil {
		delete(s.rolling, n.Name)
		s.wakeCore()
	}
	delete(s.byName, n.Name)
	delete(s.byKey, n.Key)
	s.core = slices.DeleteFunc(s.core, func(other *node) bool { return other == n })
	s.nfs = slices.DeleteFunc(s.nfs, func(other *node) bool { return other == n })
	s.wakeForNFS(n)
	if s.doer == n {
		s.doer = nil
	}
	s.put(nodeRecord+"/"+n.Name, nil)
}
