package formation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

// TestSchedulesWithRemovalsAndRestores goes on from a cluster that has formed
// amid faults: it removes and replaces a machine, and then restores a backup.
func TestSchedulesWithRemovalsAndRestores(t *testing.T) {
	seen := map[string]int{}
	const lives = 200
	for seed := range uint64(lives) {
		w := newWorld(seed, false)
		w.thorough = seed%50 == 0
		if err := w.judge(w.live); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for kind := range w.happened {
			seen[kind]++
		}
	}
	t.Logf("schedules in which each thing happened amid faults: %v", seen)
	for _, kind := range []string{"removed", "snapshot", "restore held", "failover"} {
		if seen[kind] < lives/20 {
			t.Errorf("%q happened in only %d schedules", kind, seen[kind])
		}
	}
}

func (w *world) live() {
	faults := 2 + w.IntN(20)
	w.unrest(faults)
	w.settleDown()
	backup := maps.Clone(w.store)

	w.calm = false
	leaving := w.machines[w.IntN(len(w.machines))]
	// Of two control planes, the one that stays has nobody to pass the work to.
	if leaving.role != "control-plane" || w.manifest.Count(manifests.ControlPlane) > 2 {
		w.jam()
	}
	w.replace(leaving)
	w.unrest(faults)
	w.settleDown()

	if w.calm = false; w.IntN(2) == 0 {
		backup = maps.Clone(w.store)
	}
	w.restore(backup)
	w.unrest(faults)
	// The operator powers off what status names.
	w.machines = slices.DeleteFunc(w.machines, func(m *simMachine) bool { return m.lost })
	w.settleDown()
}

// replace removes a machine, unless that is refused, and boots another that an operator approves.
func (w *world) replace(m *simMachine) {
	n := w.state.roster.WithKey(m.key)
	if n == nil {
		return
	}
	var err error
	w.event(func() (_, _ func()) {
		_, err = w.state.Remove(w.now, protocol.RemoveRequest{Name: n.Name})
		return nil, nil
	})
	if w.write(len(w.unwritten)); err != nil {
		return
	}
	if m.role == "control-plane" {
		w.oracle.members--
	}
	w.add(m.role, m.hostname)
	w.machines[len(w.machines)-1].approved = true
}

// restore leaves some of the old control planes running.
func (w *world) restore(backup map[string][]byte) {
	w.store = must.Get(Restore(w.now, backup, &protocol.Restore{ID: "sum", Size: 1}, 1)).Records
	w.network, w.oracle.founder, w.oracle.members, w.oracle.restoring = nil, nil, 0, true
	w.load()
	for _, m := range w.machines {
		m.desired, m.approved = protocol.DesiredState{}, false
		m.lost = m.role != "worker"
	}
	w.machines = slices.DeleteFunc(w.machines, func(m *simMachine) bool {
		return m.dismissed || m.lost && (w.state.admission.Revocations.Departure(m.key).Name == "" || w.IntN(4) != 0)
	})
	for _, duty := range []manifests.Duty{manifests.ControlPlane, manifests.Etcd} {
		for i := range w.manifest.Count(duty) {
			w.add(string(duty), fmt.Sprint(duty, "-", i))
		}
	}
	w.pass(time.Second)
}

// lifecycle is the part of a machine's work that removals and restores add.
func (m *simMachine) lifecycle() {
	if m.lost && strings.Contains(m.state.election.Waiting(), "still runs") {
		m.happened["restore held"] = true
	}
	if m.dismissed {
		m.send(func() (_, _ func(), err error) {
			return nil, func() { m.gone = true }, m.state.Wiped(m.now, m.key)
		})
	}
	if m.stage == member && m.role == "worker" && m.desired.Step == protocol.StepJoin {
		m.commit() // It joined after the backup.
	}
	if m.approved && !m.enrolled && m.role != "worker" {
		m.send(func() (_, _ func(), err error) {
			for _, a := range m.state.admission.Applicants() {
				if a.Key == m.key && a.Pending {
					_, err = m.state.Approve(m.now, protocol.NodeRequest{Name: a.Name, Key: a.Key})
				}
			}
			return nil, nil, err
		})
	}
	for _, r := range m.desired.Removals {
		if r.Name == m.desired.Machine.Name {
			fail("%s is to remove itself", r.Name)
		}
		if m.fault != mute {
			m.send(func() (_, _ func(), err error) {
				return nil, nil, m.state.Removed(m.now, m.key, protocol.RemovalReport{ID: r.ID, Name: r.Name, Waiting: m.excuse()})
			})
		}
	}
	// Now and then it is as careless as a node that skips the snapshot.
	if r := m.desired.Restore; r != nil && m.IntN(3) != 0 {
		m.send(func() (_, _ func(), err error) {
			_, err = m.state.MayFetch(m.now, m.key, protocol.Piece{ID: r.ID})
			return func() { m.fetched = m.fetched || err == nil }, nil, err
		})
	}
}

// sawFounding checks that a restored cluster has the old one's data.
func (o *oracle) sawFounding(founder *simMachine) {
	for _, m := range founder.machines {
		restorer := m == founder && founder.manifest.StackedEtcd() || m.role == "etcd" && !m.lost
		if o.restoring && restorer && !m.fetched {
			fail("an empty cluster: %s never had the snapshot", m.hostname)
		}
	}
}
