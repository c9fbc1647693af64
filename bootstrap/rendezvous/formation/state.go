// Package formation decides who is admitted, who inits and who joins when. It
// does no I/O and reads no clock: events and the time go in through State's
// methods, and Take hands out what changed.
//
// The caller must make the Changes of an event durable before it lets anyone
// learn of the event's answer, or of anything read since. Exported fields of
// the record types are what is stored. The others, such as heartbeats, are
// learnt again after a restart.
package formation

import (
	"container/list"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// State is one cluster's. It is not safe for concurrent use.
type State struct {
	leaseLife   time.Duration
	plan        plan
	cluster     cluster
	credentials protocol.Credentials
	change      rollingChange

	byName map[string]*node
	byKey  map[string]*node
	// core holds the control planes, etcd members and balancers, by name. They
	// are few, and no event but a change among them looks at every node.
	core       []*node
	revoked    map[string]bool
	approvals  map[string]protocol.Approval
	applicants map[string]*applicant

	// nfs holds the machines that run nfs.
	nfs []*node
	// leaving holds the nodes that are being removed, by name, and departed those that were, by key.
	leaving  map[string]*node
	departed map[string]*departure
	// held is why a restore may not begin before heldUntil.
	held      string
	heldUntil time.Time

	// rollout is the last upgrade, and rolling holds the nodes that have a turn in it, by name.
	rollout *rollout
	rolling map[string]*node

	queue list.List
	tasks map[string]*list.Element
	// doer is the control plane that has the tasks, and progress is when it
	// got them or last settled one.
	doer     *node
	progress time.Time

	pending pending
	// unfenced takes the fencing check out, for the test of the simulation.
	unfenced bool
}

type cluster struct {
	// Founder is set by the commit of an init, and only Restore changes it again.
	Founder string `json:"founder,omitempty"`
	// Founding is that init's fence.
	Founding uint64 `json:"founding,omitempty"`
	// Fence and Task are the last numbers given out.
	Fence uint64 `json:"fence"`
	Task  uint64 `json:"chore"`
	Lease *lease `json:"lease,omitempty"`
	// Vacant counts, for each place, the seats that only approval may fill.
	Vacant map[string]int `json:"vacant,omitempty"`
	// Restore is the snapshot that the founder started from, or must.
	Restore *protocol.Restore `json:"restore,omitempty"`
	// EtcdBegun means that an etcd on machines of its own has lost a member
	// before the init, and that the others go on.
	EtcdBegun bool `json:"etcdBegun,omitempty"`
	// Wiped means that every machine is removed, and none admitted.
	Wiped bool `json:"wiped,omitempty"`
	// Moving means that a control plane has another Kubernetes than kube-proxy.
	Moving bool `json:"moving,omitempty"`
	// Etcd is the newest version that an upgrade has started on the cluster's data.
	Etcd string `json:"etcd,omitempty"`
}

// lease is the one turn to init or, once the cluster exists, to join as a control plane.
type lease struct {
	Key   string `json:"key"`
	Fence uint64 `json:"fence"`

	since, renewed time.Time
}

type node struct {
	identity
	progress
	settled
	// Committed means that its init or join counts, under Fence.
	Committed bool   `json:"committed,omitempty"`
	Fence     uint64 `json:"fence,omitempty"`
	// LastFence is the fence of its last lease.
	LastFence uint64 `json:"turn,omitempty"`
	// Absent means that it went before the cluster formed, and has not been back.
	Absent bool `json:"absent,omitempty"`
	// Minted is the attempt of its last task.
	Minted uint64          `json:"minted,omitempty"`
	Token  *protocol.Token `json:"token,omitempty"`
	// Renew is when Token is too near its end to be of use.
	Renew time.Time `json:"renew,omitzero"`
	// Past holds the earlier phases of this boot.
	Past    []mark   `json:"past,omitempty"`
	Reboots int      `json:"reboots,omitempty"`
	Leaving *removal `json:"leaving,omitempty"`
	// Fetched means that it has had the snapshot of a restore.
	Fetched bool `json:"fetched,omitempty"`
	// Staged is the number of the last rollout whose image it has in its idle slot.
	Staged  uint64       `json:"staged,omitempty"`
	Upgrade *upgradeTurn `json:"upgrade,omitempty"`
	// Late marks a Member that was admitted after the first ones were told of each other.
	Late bool `json:"late,omitempty"`

	// seen is when it was last heard, or the start for one that has not been.
	seen    time.Time
	heard   bool
	silent  bool
	detail  string
	skew    time.Duration
	wantLog bool
	// addons is the revision that it has applied.
	addons string
	// reported is when its progress was last confirmed.
	reported time.Time
	// snapshot names the one that it is to send.
	snapshot string
	// spared is when the cluster last vouched for it, though it is silent.
	spared time.Time
	// certificates come again with each report.
	certificates []protocol.Certificate
}

// Formed reports whether an init has been committed.
func (s *State) Formed() bool { return s.cluster.Founder != "" }

// Tick lets time pass. Call it about once a second.
func (s *State) Tick(now time.Time) {
	var due []*node
	for _, n := range s.byKey {
		s.noteSilence(now, n)
		if n.Token != nil && !now.Before(n.Renew) {
			due = append(due, n)
		}
	}
	slices.SortFunc(due, byName)
	for _, n := range due {
		s.renewToken(n)
	}
	s.forget(now)
	s.tickRemovals(now)
	s.tickUpgrade(now)
	s.tickChange()
	s.advance(now)
}

// advance follows every event, and acts on what that has made possible.
func (s *State) advance(now time.Time) {
	for _, n := range s.core {
		s.noteSilence(now, n)
		if !s.Formed() && !n.Absent && s.gone(now, n) {
			n.Absent = true
			s.save(n)
		}
	}
	s.releaseHold(now)
	s.expireLease(now)
	s.grantLease(now)
	s.chooseDoer(now)
}

// Hear notes a sign of life from the holder of key, if that is a node.
func (s *State) Hear(now time.Time, key string) error {
	_, err := s.hear(now, key)
	s.advance(now)
	return err
}

func (s *State) hear(now time.Time, key string) (*node, error) {
	// What fell due before this event must not depend on when Tick last ran.
	s.expireLease(now)
	n, err := s.find(key)
	if err != nil {
		s.hearLost(now, key)
		return nil, err
	}
	if !n.live() {
		s.touch(n)
	}
	n.seen, n.heard, n.silent = now, true, false
	if n.Absent {
		n.Absent = false
		s.save(n)
	}
	return n, nil
}

func (s *State) find(key string) (*node, error) {
	if n := s.byKey[key]; n != nil {
		return n, nil
	}
	if s.revoked[key] {
		return nil, s.shutOut(key)
	}
	return nil, protocol.Errorf(protocol.CodeEnrolAgain, "the rendezvous does not know this node's certificate")
}

var errRevoked = refusef("an operator has revoked this machine; it can come back only from a fresh disk")

// heartbeat is shorter for the few whose silence others must act on.
func (s *State) heartbeat(n *node) time.Duration {
	beat := min(s.leaseLife/4, 30*time.Second)
	if n.capped() {
		beat = min(s.leaseLife/6, 10*time.Second)
	}
	return max(beat.Truncate(time.Second), time.Second)
}

func (s *State) noteSilence(now time.Time, n *node) {
	if !n.silent && now.Sub(n.seen) > 3*s.heartbeat(n) {
		n.silent = true
		s.touch(n)
	}
}

// gone is a longer silence, after which a node's place may go to another.
func (s *State) gone(now time.Time, n *node) bool { return now.Sub(n.seen) >= s.leaseLife }

func (n *node) live() bool { return n.heard && !n.silent }

func (n *node) serves() bool {
	return n.Committed && n.plays(manifests.ControlPlane) && n.Serving && n.live()
}

func (n *node) plays(d manifests.Duty) bool { return slices.Contains(n.Runs, d) }
func (n *node) capped() bool                { return capped(n.Runs) }
func (n *node) inCore() bool                { return n.capped() || n.plays(manifests.LB) }
func (n *node) inKubernetes() bool          { return manifests.Machine{Runs: n.Runs}.InKubernetes() }

// capped reports whether the duties give access to the cluster's keys or data.
func capped(runs []manifests.Duty) bool {
	return slices.Contains(runs, manifests.ControlPlane) || slices.Contains(runs, manifests.Etcd)
}

func byName(a, b *node) int { return strings.Compare(a.Name, b.Name) }

func (s *State) index(n *node) {
	s.byName[n.Name], s.byKey[n.Key] = n, n
	if n.plays(manifests.NFS) {
		s.nfs = append(s.nfs, n)
	}
	s.wakeForNFS(n)
	if n.Leaving != nil {
		s.leaving[n.Name] = n
	}
	if n.Upgrade != nil {
		s.rolling[n.Name] = n
	}
	if n.inCore() {
		at, _ := slices.BinarySearchFunc(s.core, n, byName)
		s.core = slices.Insert(s.core, at, n)
	}
}
