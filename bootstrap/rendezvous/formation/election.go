package formation

import (
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// leasesPerTurn ends a turn that is renewed but never finished, if another waits.
const leasesPerTurn = 10

// Commit records that a node's init or join has succeeded.
func (s *State) Commit(now time.Time, key string, fence uint64) error {
	defer s.advance(now)
	n, err := s.hear(now, key)
	if err != nil {
		return err
	}
	controlPlane := n.plays(manifests.ControlPlane)
	switch {
	case !n.inKubernetes(), n.Committed && (!controlPlane || n.Fence == fence):
		return nil
	case n.Committed:
		// Not CodeLeaseLost, on which a node would wipe a member of the cluster.
		return invalidf("%s has committed under fence %d, not %d", n.Name, n.Fence, fence)
	case !controlPlane && s.step(n) != protocol.StepJoin:
		return refusef("%s was not told to join", n.Name)
	case controlPlane && (!s.holds(n) || s.cluster.Lease.Fence != fence) && !s.unfenced:
		return protocol.Errorf(protocol.CodeLeaseLost, "%s does not hold the lease with fence %d", n.Name, fence)
	case s.startsEmpty():
		// The node wipes itself now, so a repeat of this commit must never pass.
		s.endLease("its init did not start from the snapshot")
		return protocol.Errorf(protocol.CodeLeaseLost, "the cluster is being restored, and this init did not start from the snapshot; boot an image of a Kiln that can restore")
	}
	n.Committed, n.Attempt = true, 0
	returned := !controlPlane && n.Minted == 0
	if c := s.addTask(n); returned && !s.change.Frozen {
		// It had no token, so it is a member of old, and may have missed new taints.
		c.Relabelling.Taint = s.plan.marksOf(n).Taints
	}
	if !controlPlane {
		s.note("joined", n.Name, "as %s", n.Role)
		return nil
	}
	n.Fence, s.cluster.Lease = fence, nil
	s.saveCluster()
	s.pending.WakeAll = true
	if s.Formed() {
		s.note("joined", n.Name, "as %s, under fence %d", n.Role, fence)
		return nil
	}
	s.cluster.Founder, s.cluster.Founding = n.Name, fence
	s.note(EventFormed, n.Name, "the cluster exists, under fence %d", fence)
	return nil
}

func (s *State) holds(n *node) bool { return s.cluster.Lease != nil && s.cluster.Lease.Key == n.Key }

func (s *State) expireLease(now time.Time) {
	switch l := s.cluster.Lease; {
	case l == nil:
	case now.Sub(l.renewed) >= s.leaseLife:
		s.endLease("it was not renewed")
	case now.Sub(l.since) >= leasesPerTurn*s.leaseLife && s.candidate() != nil:
		s.endLease("it took too long while another waited")
	}
}

func (s *State) endLease(why string) {
	l := s.cluster.Lease
	s.cluster.Lease = nil
	s.saveCluster()
	n := s.byKey[l.Key]
	s.note("lease-lost", n.Name, "fence %d: %s", l.Fence, why)
	s.touch(n)
	s.tend(n)
}

func (s *State) grantLease(now time.Time) {
	if s.cluster.Lease != nil {
		return
	}
	n := s.candidate()
	if n == nil {
		return
	}
	s.cluster.Fence++
	s.cluster.Lease = &lease{Key: n.Key, Fence: s.cluster.Fence, since: now, renewed: now}
	s.saveCluster()
	n.LastFence = s.cluster.Fence
	s.save(n)
	s.note("lease", n.Name, "to %s, under fence %d", s.step(n), n.LastFence)
	s.tend(n)
}

// candidate returns the control plane whose turn is next: the one that has gone
// longest without.
func (s *State) candidate() *node {
	var next *node
	for _, n := range s.core {
		if s.mayLease(n) && (next == nil || n.LastFence < next.LastFence) {
			next = n
		}
	}
	return next
}

func (s *State) mayLease(n *node) bool {
	switch {
	case !n.plays(manifests.ControlPlane), n.Committed, s.holds(n), !n.live(), s.barred(n), s.voterIsAway():
		return false
	case n.Leaving != nil, s.cluster.Wiped, s.held != "":
		return false
	case !s.Formed():
		return len(s.etcdMembers()) == s.plan.etcd && s.unreadyEtcd() == nil
	}
	// One that has begun to join may be the vote that etcd lacks, so it cannot
	// be made to wait for an API server. The others must not stand in its way.
	return s.halfJoined(n) || s.serving() && !s.joinsBehind() && !slices.ContainsFunc(s.core, func(other *node) bool { return other.capped() && other.Changing != nil })
}

func (s *State) halfJoined(n *node) bool {
	return s.Formed() && !n.Committed && n.LastFence > s.cluster.Founding
}

func (s *State) serving() bool { return slices.ContainsFunc(s.core, (*node).serves) }

func (s *State) etcdMembers() []*node {
	var members []*node
	for _, n := range s.core {
		if n.Member {
			members = append(members, n)
		}
	}
	return members
}

// etcdFixed reports whether the members have been told of each other.
func (s *State) etcdFixed() bool {
	return s.Formed() || s.cluster.EtcdBegun || len(s.etcdMembers()) >= s.plan.etcd
}

// loseMember precedes the removal of a Member. Before the init, the others keep
// their etcd for a replacement to join. Once none is left, the next found another.
func (s *State) loseMember() {
	if s.Formed() || !s.etcdFixed() {
		return
	}
	s.cluster.EtcdBegun = len(s.etcdMembers()) > 1
	s.saveCluster()
	if s.cluster.Lease != nil {
		s.endLease("etcd's members have changed")
	}
}

func (s *State) unreadyEtcd() (names []string) {
	for _, n := range s.etcdMembers() {
		if !n.EtcdReady || !n.live() || s.Restoring() && !n.Late && !n.Fetched {
			names = append(names, n.Name)
		}
	}
	return names
}

// Entitlement is the key material that a node may have.
type Entitlement struct {
	protocol.Peer
	// Authorities means the cluster's CA keys.
	Authorities bool
	// Etcd means a member's certificate.
	Etcd bool
	// Kubelet means its kubelet's client certificate.
	Kubelet bool
	// Life is how long that lasts.
	Life time.Duration
}

// Entitlement says what the holder of key may have at this moment.
func (s *State) Entitlement(now time.Time, key string) (Entitlement, error) {
	defer s.advance(now)
	n, err := s.hear(now, key)
	if err != nil {
		return Entitlement{}, err
	}
	return Entitlement{
		Peer:        n.peer(),
		Authorities: s.trusts(n),
		Etcd:        n.Member && s.etcdFixed(),
		Kubelet:     n.Committed && !n.dismissed(),
		Life:        s.CertificateLife(),
	}, nil
}

// trusts reports whether the node may have an API server's keys.
func (s *State) trusts(n *node) bool {
	return n.plays(manifests.ControlPlane) && (n.Committed || s.holds(n))
}
