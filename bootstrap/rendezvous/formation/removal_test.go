package formation

import (
	"slices"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/election"
	"github.com/kiln/kiln/test/must"
)

func (f *fixture) joined(role, name string) admission.Application {
	f.Helper()
	a := f.enrolled(role, name)
	f.ok(f.Commit(f.now, a.Key, 0))
	return a
}

func (f *fixture) tryRemove(r protocol.RemoveRequest) error {
	_, err := f.Remove(f.now, r)
	return err
}

// doStep has the executor settle its one removal, which must be at that step.
func (f *fixture) doStep(executor admission.Application, step protocol.RemovalStep, waiting string) protocol.Removal {
	f.Helper()
	all := f.expect(executor, protocol.StepRun).Removals
	if len(all) != 1 || all[0].Step != step {
		f.Fatalf("%s is to do %+v, want one %s", executor.Hostname, all, step)
	}
	f.ok(f.Removed(f.now, executor.Key, protocol.RemovalReport{ID: all[0].ID, Name: all[0].Name, Waiting: waiting}))
	return all[0]
}

func (f *fixture) told(a admission.Application, code protocol.Code) {
	f.Helper()
	_, err := f.DesiredState(a.Key)
	f.fails(err, code, "")
}

func TestRemovalGoesOnAcrossRestarts(t *testing.T) {
	f := start(t, threePlanes)
	planes := f.form("a", "b", "c")
	f.ok(f.tryRemove(protocol.RemoveRequest{Name: "a", DryRun: true}))
	if f.roster.Named("a").Leaving != nil {
		t.Fatal("a dry run began it")
	}
	f.ok(f.tryRemove(protocol.RemoveRequest{Name: "a"}))
	f.fails(f.tryRemove(protocol.RemoveRequest{Name: "b"}), protocol.CodeRefused, "one at a time")
	restart := func() { f.restart(); f.pass(time.Second, planes...) }
	f.doStep(planes[1], protocol.RemovalDrain, "a budget")
	f.shows("draining: a budget")
	drain := f.doStep(planes[1], protocol.RemovalDrain, "")
	restart()
	// A late result of the drain must not pass for the next step's.
	f.ok(f.Removed(f.now, planes[1].Key, protocol.RemovalReport{ID: drain.ID, Name: "a"}))
	f.expect(planes[0], protocol.StepRun)
	f.fails(f.Wiped(f.now, planes[0].Key), protocol.CodeRefused, "not told")
	f.fails(f.tryRemove(protocol.RemoveRequest{Name: "a", Cancel: true}), protocol.CodeRefused, "past its drain")
	f.doStep(planes[1], protocol.RemovalEtcd, "")
	restart()
	f.told(planes[0], protocol.CodeWipe)
	f.ok(f.Wiped(f.now, planes[0].Key))
	restart()
	f.doStep(planes[1], protocol.RemovalDelete, "")
	f.restart()
	f.fails(f.try(planes[0]), protocol.CodeWipe, "removed")

	replacement := f.machine("control-plane", "a")
	replacement.Address = planes[0].Address
	f.fails(f.try(replacement), protocol.CodePending, "kiln node approve a")
	must.Get(f.Approve(f.now, protocol.NodeRequest{Name: "a"}))
	f.ok(f.try(replacement))
	if plan := must.Get(f.Remove(f.now, protocol.RemoveRequest{Name: "a", Key: planes[0].Key})); !plan.Done || plan.Unwiped != nil || f.roster.Named("a").Leaving != nil {
		t.Errorf("the old command, repeated, gives %+v", plan)
	}
}

func TestRemovalKeepsTheQuorum(t *testing.T) {
	f := start(t, threePlanes)
	planes := f.form("a", "b", "c")
	f.pass(time.Minute, planes[0])
	f.fails(f.tryRemove(protocol.RemoveRequest{Name: "c"}), protocol.CodeRefused, "only 1 of etcd's 3")
	f.pass(time.Minute, planes[:2]...)
	f.fails(f.tryRemove(protocol.RemoveRequest{Name: "b", Force: true}), protocol.CodeRefused, "1 of etcd's 2")
	f.ok(f.tryRemove(protocol.RemoveRequest{Name: "c"}))
	if !f.doStep(planes[0], protocol.RemovalDrain, "").Silent {
		t.Error("the drain would wait for a dead machine")
	}
	f.doStep(planes[0], protocol.RemovalEtcd, "")
	f.pass(time.Second, planes[:2]...)
	f.doStep(planes[0], protocol.RemovalDelete, "")
	f.doTasks(planes[0])

	// It returns, and its kubelet may have registered again.
	f.told(planes[2], protocol.CodeWipe)
	f.ok(f.Wiped(f.now, planes[2].Key))
	if tasks := f.doTasks(planes[0]); len(tasks) != 1 || !tasks[0].Ghost || tasks[0].Admission.Name != "c" {
		t.Errorf("the tasks are %+v", tasks)
	}
}

func TestOnlyTheExecutorsWordCounts(t *testing.T) {
	f := start(t, "")
	plane, worker := f.form("a")[0], f.joined("worker", "w")
	f.fails(f.tryRemove(protocol.RemoveRequest{Name: "a"}), protocol.CodeRefused, "last control plane")
	f.fails(f.tryRemove(protocol.RemoveRequest{Name: "x"}), protocol.CodeInvalid, "no node")
	f.ok(f.tryRemove(protocol.RemoveRequest{Name: "w"}))
	f.fails(f.Removed(f.now, worker.Key, protocol.RemovalReport{ID: f.roster.Named("w").Leaving.Number, Name: "w"}), protocol.CodeRefused, "not a control plane")
	f.ok(f.tryRemove(protocol.RemoveRequest{Name: "w", Cancel: true}))
	f.doStep(plane, protocol.RemovalUncordon, "")
	if f.restart(); f.roster.Named("w").Leaving != nil {
		t.Error("it is still leaving")
	}
}

func TestGoneWorkersAreForgotten(t *testing.T) {
	f := start(t, "roles: {control-plane: {count: 3}, spot: {runs: [worker], forgetAfter: 10m}}\nnodes: {pet: {role: spot}}")
	planes := f.form("a")
	spot := f.joined("spot", "s")
	f.joined("spot", "pet")
	f.joined("worker", "w")
	f.pass(10*time.Minute, planes...)
	f.doStep(planes[0], protocol.RemovalForget, "its kubelet still reports")
	if f.pass(9*time.Minute, planes...); len(f.leaving()) != 0 {
		t.Fatal("the cluster's word did not spare it")
	}
	f.pass(time.Minute, planes...)
	f.doStep(planes[0], protocol.RemovalForget, "")
	if len(f.leaving()) != 0 || f.roster.Named("pet") == nil || f.roster.Named("w") == nil {
		t.Fatal("a named node, or one of another role, is forgotten too")
	}
	f.told(spot, protocol.CodeEnrolAgain)
	f.ok(f.try(spot))
}

func TestWipedClusterStaysWiped(t *testing.T) {
	f := start(t, threePlanes)
	planes := f.form("a", "b")
	f.ok(f.tryRemove(protocol.RemoveRequest{All: true}))
	f.restart()
	f.told(planes[0], protocol.CodeWipe)
	f.ok(f.Wiped(f.now, planes[0].Key))
	f.pass(time.Minute)
	if plan := must.Get(f.Remove(f.now, protocol.RemoveRequest{All: true})); !plan.Done || !slices.Equal(plan.Unwiped, []string{"b"}) {
		t.Errorf("the plan is %+v", plan)
	}
	f.fails(f.try(f.machine("control-plane", "c")), protocol.CodeRefused, "was wiped")
}

func TestRestoreNeverMakesASecondOrAnEmptyCluster(t *testing.T) {
	f := start(t, threePlanes)
	old, worker := f.form("a", "b", "c"), f.joined("worker", "w")
	f.ok(f.tryRemove(protocol.RemoveRequest{Name: "w"}))
	f.restart()
	f.store = must.Get(Restore(f.now, f.store, &protocol.Restore{ID: "sum", Size: 100}, 1)).Records
	f.State = must.Get(Load(f.now, f.store, testLease))

	fresh := f.enrolled("control-plane", "a")
	for range 10 {
		f.pass(15*time.Second, fresh)
		f.expect(fresh, protocol.StepWait)
		f.fails(f.Hear(f.now, old[2].Key), protocol.CodeRefused, "waits until this machine is off")
	}
	f.shows("c of the old cluster still runs")
	late := f.machine("control-plane", "late")
	late.Fence = 4
	f.fails(f.try(late), protocol.CodeRefused, "waits until this machine is off")
	f.shows("late of the old cluster still runs")
	f.pass(election.QuietPeriod, fresh)
	fence := f.expect(fresh, protocol.StepInit).Fence
	f.fails(f.Commit(f.now, fresh.Key, fence), protocol.CodeLeaseLost, "did not start from the snapshot")
	f.fails(f.Commit(f.now, fresh.Key, fence), protocol.CodeLeaseLost, "does not hold")
	fence = f.expect(fresh, protocol.StepInit).Fence
	must.Get(f.MayFetch(f.now, fresh.Key, protocol.Piece{ID: "sum"}))
	f.finish(fresh, protocol.StepInit)

	f.restart()
	f.told(old[2], protocol.CodeHalt)
	f.fails(f.try(late), protocol.CodeHalt, "")
	// The removal that the backup caught may have been cancelled since.
	f.pass(time.Second, fresh)
	// The cordon may be the operator's, which only this job keeps on every release.
	d := f.expect(fresh, protocol.StepRun)
	if len(d.Removals) > 0 || len(d.UpgradeJobs) != 1 || d.UpgradeJobs[0].Step != protocol.UpgradeUncordon {
		t.Fatalf("it is to do %+v and %+v", d.Removals, d.UpgradeJobs)
	}
	f.ok(f.Upgraded(f.now, fresh.Key, protocol.UpgradeReport{ID: d.UpgradeJobs[0].ID, Name: "w"}))
	if f.leaving() != nil {
		t.Error("the worker is still leaving")
	}
	if o := f.expect(worker, protocol.StepRun); o.Restored != fence || len(o.ControlPlanes) != 1 || o.ControlPlanes[0].Address != fresh.Address {
		t.Errorf("the worker's desired state is %+v", o)
	}
	if alive, all := f.core.Gate.Voters(); alive != 1 || all != 1 {
		t.Errorf("%d of %d voters are alive", alive, all)
	}
}
