package formation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// hush is how long the lost machines must have been silent before a restore
// begins. One that lives calls at least every 15 s.
const hush = 20 * time.Second

// Restored is a backup's records, ready to be served.
type Restored struct {
	Records map[string][]byte
	// Lost names the control planes and etcd machines, and Kept counts the other machines.
	Lost []string
	Kept int
}

// Restore prepares a backup's records. With a snapshot, the cluster has no
// control plane or etcd machine any more, and the next init must start from the
// snapshot. Without one, only the rendezvous was lost. generation is that of the
// newest credentials.
func Restore(now time.Time, records map[string][]byte, snapshot *protocol.Restore, generation uint64) (Restored, error) {
	s, err := Load(now, records, time.Minute)
	if err != nil {
		return Restored{}, err
	}
	// Numbers were given out after the backup, though fewer than one a second.
	s.cluster.Fence = max(s.cluster.Fence, uint64(now.Unix()))
	s.cluster.Task = max(s.cluster.Task, uint64(now.Unix()))
	s.credentials.Generation = max(s.credentials.Generation, generation)
	s.put(credentialsRecord, &s.credentials)
	// A removal may have been cancelled since, or a replacement have taken the name.
	for _, n := range s.underWay() {
		if n.at(protocol.RemovalDrain, protocol.RemovalUncordon) {
			s.enterStep(n, protocol.RemovalUncordon)
		} else {
			s.keepNode(n)
		}
	}
	s.abandonRollout()
	var r Restored
	if snapshot != nil {
		r.Lost = s.loseControlPlane(*snapshot)
	} else if s.Formed() {
		s.change.Frozen = true
		s.saveChange()
	}
	s.saveCluster()
	changes, err := s.Take()
	r.Kept, r.Records = len(s.byKey), maps.Clone(records)
	maps.Copy(r.Records, changes.Records)
	maps.DeleteFunc(r.Records, func(_ string, value []byte) bool { return value == nil })
	return r, err
}

func (s *State) loseControlPlane(snapshot protocol.Restore) []string {
	for _, n := range slices.SortedFunc(maps.Values(s.byName), byName) {
		switch {
		case n.capped():
			snapshot.Lost = append(snapshot.Lost, n.Name)
			s.depart(n, protocol.CodeHalt)
		case n.inKubernetes():
			// The snapshot is a moment newer than the records, and its tokens have ended.
			n.Attempt = 0
			s.addTask(n)
		}
	}
	// The restored etcd has none of the old members.
	for name, e := range s.tasks {
		c := e.Value.(*task)
		c.Voter = false
		s.put(taskRecord+"/"+name, c)
	}
	snapshot.Token = fmt.Sprint("kiln-restore-", s.cluster.Fence)
	// kube-proxy comes back with the snapshot, as far behind as it was.
	s.cluster = cluster{Fence: s.cluster.Fence, Task: s.cluster.Task, Restore: &snapshot, Moving: s.cluster.Moving}
	return snapshot.Lost
}

// Restoring reports whether the cluster exists only as a snapshot.
func (s *State) Restoring() bool { return s.cluster.Restore != nil && !s.Formed() }

// hearLost puts off a restore while a machine of the old control plane lives,
// since there would be two clusters.
func (s *State) hearLost(now time.Time, key string) {
	if d := s.departed[key]; d != nil && d.Fate == protocol.CodeHalt && s.Restoring() {
		s.hold(now, d.Name)
	}
}

// checkStraggler treats a control plane or etcd machine that joined after the backup like those that are in it.
func (s *State) checkStraggler(now time.Time, name string, a Application) error {
	machine, _ := s.plan.machine(name, a.Claim.Role)
	switch {
	case a.Fence == 0 || s.cluster.Restore == nil || !capped(machine.Runs) || machine.Role != a.Claim.Role:
	case s.Restoring():
		s.hold(now, name)
		return errHeld
	case a.Fence < s.cluster.Founding:
		return errHalt
	}
	return nil
}

func (s *State) hold(now time.Time, name string) {
	why := name + " of the old cluster still runs: power it off or, if only the rendezvous was lost, run kiln restore --rendezvous-only"
	if s.heldUntil = now.Add(hush); s.held != why {
		s.held, s.pending.Status = why, true
		s.wakeCore()
	}
}

func (s *State) releaseHold(now time.Time) {
	if s.held != "" && !now.Before(s.heldUntil) {
		s.held, s.pending.Status = "", true
		s.wakeCore()
	}
}

// addLifecycle adds to a node's orders what removals, backups and restores want of it.
func (s *State) addLifecycle(n *node, o *protocol.DesiredState) {
	o.Removals, o.Snapshot, o.JoinEtcd = s.removalsFor(n), n.snapshot, n.Late
	if s.Restoring() && n.capped() {
		o.Restore = s.cluster.Restore
	} else if s.cluster.Restore != nil {
		o.Restored = s.cluster.Founding
	}
}

// MayFetch returns the snapshot, if the holder of key is to start an etcd from it.
func (s *State) MayFetch(now time.Time, key string, p protocol.Piece) (protocol.Restore, error) {
	defer s.advance(now)
	n, err := s.hear(now, key)
	if err != nil {
		return protocol.Restore{}, err
	}
	if !s.Restoring() || !slices.Contains(s.restorers(), n) {
		return protocol.Restore{}, refusef("%s has no etcd to restore", n.Name)
	}
	if s.held != "" {
		// An old API server would write to a new member at an old address.
		return protocol.Restore{}, protocol.Errorf(protocol.CodeRetry, "%s", s.held)
	}
	r := *s.cluster.Restore
	if p.ID != r.ID || p.Offset < 0 || p.Offset >= r.Size || p.Offset%protocol.PieceSize != 0 {
		return r, invalidf("the snapshot that is being restored has no such piece")
	}
	if p.Offset+protocol.PieceSize >= r.Size && !n.Fetched {
		n.Fetched = true
		s.save(n)
		s.note("snapshot", n.Name, "fetched, to restore from")
	}
	return r, nil
}

func (s *State) restorers() []*node {
	switch {
	case s.plan.etcd > 0 && s.etcdFixed():
		return slices.DeleteFunc(s.etcdMembers(), func(n *node) bool { return n.Late })
	case s.plan.etcd == 0 && s.cluster.Lease != nil:
		return []*node{s.byKey[s.cluster.Lease.Key]}
	}
	return nil
}

// startsEmpty reports whether an init lacks the snapshot, as that of an image
// that knows nothing of restores would. The old workers must never join such a cluster.
func (s *State) startsEmpty() bool {
	restorers := s.restorers()
	return s.Restoring() && (len(restorers) == 0 || slices.ContainsFunc(restorers, func(n *node) bool { return !n.Fetched }))
}

func (s *State) restoreAdvice() string {
	return fmt.Sprintf("from the backup of %s; %s", s.cluster.Restore.Taken.UTC().Format(time.RFC3339), s.beforeInit())
}

// AskSnapshot has a control plane send a snapshot under id, and no other send
// one. An empty id only ends what was asked before. It returns that node's key.
func (s *State) AskSnapshot(id string) (key string) {
	taker := s.remover()
	for _, n := range s.core {
		if n.snapshot = ""; n == taker {
			n.snapshot, key = id, n.Key
		}
	}
	s.wakeCore()
	return key
}

// PlanBackup says who would take the snapshot.
func (s *State) PlanBackup() (protocol.Backup, error) {
	taker := s.remover()
	switch {
	case taker != nil && !s.cluster.Wiped:
		return protocol.Backup{Node: taker.Name, Cluster: s.plan.Name, Kubernetes: s.plan.Image.Kubernetes}, nil
	case slices.ContainsFunc(s.core, func(n *node) bool { return n.plays(manifests.ControlPlane) && n.Serving && !n.heard && !n.silent }):
		return protocol.Backup{}, protocol.Errorf(protocol.CodeRetry, "the rendezvous has only just started, and has yet to hear from a control plane")
	}
	return protocol.Backup{}, refusef("a backup needs a control plane whose API server is ready; kiln status says why there is none")
}
