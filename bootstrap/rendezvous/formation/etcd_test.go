package formation

import (
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/election"
	"github.com/kiln/kiln/test/must"
)

const separateEtcd = "roles: {control-plane: {count: 1}, etcd: {count: 3}}"

// seat enrols etcd machines, which must all be told to join the others, or none.
func (f *fixture) seat(late bool, names ...string) (members []admission.Application) {
	f.Helper()
	for _, name := range names {
		members = append(members, f.enrolled("etcd", name))
	}
	for _, m := range members {
		if o := f.expect(m, protocol.StepRun); o.JoinEtcd != late {
			f.Fatalf("%s is to join the others: %t", m.Hostname, o.JoinEtcd)
		}
		f.say(m, protocol.Report{EtcdReady: true})
	}
	return members
}

func (f *fixture) removeAndWipe(a admission.Application) {
	f.Helper()
	f.ok(f.tryRemove(protocol.RemoveRequest{Name: a.Hostname}))
	f.ok(f.Wiped(f.now, a.Key))
}

func TestEtcdMachineLostBeforeTheInit(t *testing.T) {
	f := start(t, separateEtcd)
	plane, first := f.enrolled("control-plane", "cp"), f.seat(false, "a", "b", "c")
	f.expect(plane, protocol.StepInit)
	f.removeAndWipe(first[2])
	f.restart()
	f.pass(time.Second, plane, first[0], first[1])
	// With no members in its desired state, it would make an etcd of its own.
	if o := f.expect(plane, protocol.StepWait); len(o.Etcd) != 2 {
		t.Fatalf("its desired state is %+v", o)
	}
	f.shows("2 of 3 have enrolled")
	late := f.seat(true, "c")
	f.expect(plane, protocol.StepInit)

	for _, m := range append(first[:2], late...) {
		f.removeAndWipe(m)
	}
	f.seat(false, "a", "b", "c")
	f.finish(plane, protocol.StepInit)
}

func TestEtcdMachineIsReplaced(t *testing.T) {
	f := start(t, separateEtcd)
	members := f.seat(false, "a", "b", "c")
	plane := f.form("cp")[0]
	f.pass(time.Minute, plane, members[0], members[1])
	f.fails(f.tryRemove(protocol.RemoveRequest{Name: "a"}), protocol.CodeRefused, "no quorum")
	f.ok(f.tryRemove(protocol.RemoveRequest{Name: "c"}))
	f.fails(f.tryRemove(protocol.RemoveRequest{Name: "a"}), protocol.CodeRefused, "one at a time")
	f.doStep(plane, protocol.RemovalEtcd, "")
	f.pass(time.Second, plane, members[0], members[1])
	f.told(members[2], protocol.CodeWipe)
	f.fails(f.try(f.machine("etcd", "c")), protocol.CodePending, "approve")
	must.Get(f.Approve(f.now, protocol.NodeRequest{Name: "other"}))
	f.seat(true, "other")
}

func TestSeparateEtcdIsRestoredWhole(t *testing.T) {
	f := start(t, separateEtcd)
	f.seat(false, "a", "b", "c")
	f.form("cp")
	f.restart()
	f.store = must.Get(Restore(f.now, f.store, &protocol.Restore{ID: "sum", Size: 100}, 1)).Records
	f.State = must.Get(Load(f.now, f.store, testLease))

	straggler := f.machine("etcd", "after-the-backup")
	straggler.Fence = 1
	f.fails(f.try(straggler), protocol.CodeRefused, "waits until this machine is off")
	plane, members := f.enrolled("control-plane", "cp"), f.seat(false, "a", "b", "c")
	_, err := f.MayFetch(f.now, members[0].Key, protocol.Piece{ID: "sum"})
	f.fails(err, protocol.CodeRetry, "still runs")
	f.pass(election.QuietPeriod, append(members, plane)...)
	for _, m := range members {
		f.expect(plane, protocol.StepWait)
		must.Get(f.MayFetch(f.now, m.Key, protocol.Piece{ID: "sum"}))
	}
	// A replacement has its data from the others.
	f.removeAndWipe(members[0])
	f.seat(true, "a")
	f.finish(plane, protocol.StepInit)
	f.fails(f.try(straggler), protocol.CodeHalt, "")
}
