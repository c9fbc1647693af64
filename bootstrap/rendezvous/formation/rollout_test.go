package formation

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/store"
	"github.com/kiln/kiln/test/must"
)

// executor names the one control plane that has removals to do.
func (f *fixture) executor(planes []admission.Application) (found admission.Application) {
	f.Helper()
	for _, a := range planes {
		if len(must.Get(f.DesiredState(a.Key)).Removals) > 0 {
			if found.Key != "" {
				f.Fatalf("%s and %s both have the work", found.Hostname, a.Hostname)
			}
			found = a
		}
	}
	return found
}

func TestARemovalLeavesAControlPlaneThatIsStuck(t *testing.T) {
	for _, excuse := range []string{"", "Unauthorized"} {
		f := start(t, threePlanes)
		planes := f.form("a", "b", "c")
		f.ok(f.tryRemove(protocol.RemoveRequest{Name: "b"}))
		for seconds := 0; f.executor(planes).Hostname == "a"; seconds++ {
			if seconds > 60 {
				t.Fatalf("a keeps the work, saying %q", excuse)
			}
			if excuse != "" {
				f.doStep(planes[0], protocol.RemovalDrain, fmt.Sprint(excuse, seconds))
			}
			f.pass(time.Second, planes...)
		}
		// b is next by name, and must not remove itself.
		f.doStep(planes[2], protocol.RemovalDrain, "")
		f.doStep(planes[2], protocol.RemovalEtcd, "")
	}
}

func TestAHeldDrainMovesEverMoreRarely(t *testing.T) {
	f := start(t, threePlanes)
	planes := f.form("a", "b", "c")
	alive := append(slices.Clone(planes), f.joined("worker", "w"))
	f.ok(f.tryRemove(protocol.RemoveRequest{Name: "w"}))
	moves := 0
	for range 3600 {
		was := f.executor(planes)
		f.say(was, protocol.Report{Phase: protocol.PhaseReady, Serving: true, Addons: f.expect(was, protocol.StepRun).Addons})
		f.doTasks(was)
		f.doStep(was, protocol.RemovalDrain, "a budget")
		if f.pass(time.Second, alive...); f.executor(planes).Key != was.Key {
			moves++
		}
	}
	// By now one that falls mute is still replaced as soon as ever.
	was := f.executor(planes)
	if f.pass(testLease, alive...); moves < 3 || moves > 20 || f.executor(planes).Key == was.Key {
		t.Errorf("it moved %d times in an hour, and then from %s to %s", moves, was.Hostname, f.executor(planes).Hostname)
	}
}

func TestAnUpgradeLeavesAControlPlaneThatIsStuck(t *testing.T) {
	f := newFleet(t, "{control-plane: {count: 3}}", "worker1")
	f.mute = "cp1"
	f.ok(f.refusal(f.request(f.next)))
	f.run(120)
	f.wantRollout(protocol.RolloutDone, 4)
}

func TestTheClustersPartsLeaveAControlPlaneThatIsStuck(t *testing.T) {
	const upstream = "dns: {upstreams: [192.0.2.1]}"
	f := newCrew(t, 3, 0, 0)
	f.change(upstream)
	with := func(want string) *runner {
		t.Helper()
		holders, got := f.steps()
		if !strings.HasPrefix(got, want+"[") || len(holders) != 1 {
			t.Fatalf("the step is with %q, want %s", got, want)
		}
		return holders[0]
	}
	with("cp1")
	f.seconds(31)

	// One that has begun keeps it, since it may yet undo its work.
	second := with("cp2")
	second.step = protocol.ApplyReport{Number: f.desired(second).ApplyStep.Number, Doing: "restarts CoreDNS"}
	f.seconds(300)
	f.end(with("cp2"), "Unauthorized")
	f.goes("")
	f.change(upstream)
	with("cp3")
}

func TestTheNextBackupIsAnotherControlPlanes(t *testing.T) {
	f := start(t, threePlanes)
	planes := f.form("a", "b")
	for i, failed := range []bool{false, true, false} {
		want := planes[i/2]
		if f.Backups().Ask("id") != want.Key || f.expect(want, protocol.StepRun).Snapshot != "id" {
			t.Fatalf("backup %d is not %s's", i, want.Hostname)
		}
		f.Backups().End(failed)
	}
}

func TestServingAManifestResumesNothing(t *testing.T) {
	const bad = "apiServer: {args: {event-ttl: soon}}"
	enlarge := func(f *crew) {
		f.ok(f.Apply(f.now, parse("roles: {control-plane: {count: 3}, etcd: {count: 0}, worker: {count: 9}}\ncluster: {"+bad+"}")))
	}
	// The role is enlarged after the failure, or while the step that fails is out.
	for _, early := range []bool{false, true} {
		f := newCrew(t, 3, 0, 1)
		f.change(bad)
		f.steps()
		cp1 := f.named("cp1")
		step := f.desired(cp1).ApplyStep
		if early {
			enlarge(f)
		}
		cp1.step = protocol.ApplyReport{Number: step.Number, Manifest: step.Manifest, Failure: "unknown flag"}
		if f.beat(cp1); !early {
			enlarge(f)
		}
		f.goes("", "")
		f.shows("Stopped:cp1: unknown flag")
		f.shows("Expected:12")
	}

	f := newCrew(t, 3, 0, 1)
	f.restart()
	f.restore(f.store, nil)
	enlarge(f)
	f.goes("")
	f.shows("until the next kiln apply")
}

func TestAMemberThatHasJustBootedIsStillBehind(t *testing.T) {
	f := newCrew(t, 1, 0, 0)
	f.change("scheduler: {args: {v: 3}}")
	f.named("cp1").parts = nil
	f.goes("cp1", "cp1[kubeadm]")
}

func TestAddonsThatDoNotComeUpStopAnUpgrade(t *testing.T) {
	for _, force := range []bool{false, true} {
		f := newFleet(t, "{control-plane: {count: 1}}", "worker1")
		// Kubernetes stays the same, so nothing but the upgrade's own record tells that the add-ons are owed.
		r := f.request(f.old)
		r.Force, f.addons = force, "CoreDNS did not come up"
		for name, b := range f.runs {
			b.Running = "an older build"
			f.runs[name] = b
		}
		f.run(1)
		f.ok(f.refusal(r))
		f.run(30)
		f.wantRollout(protocol.RolloutStopped, 1)
		f.shows("Reason:CoreDNS did not come up")

		f.ok(f.refusal(f.request(f.old, "worker1")))
		f.run(30)
		f.addons = ""
		f.ok(f.refusal(r))
		f.until("addons")
		f.run(1)
		f.wantRollout(protocol.RolloutDone, 2)
	}
}

func TestAnUpgradeWaitsWithANodeThatProbesTheOthers(t *testing.T) {
	f := newFleet(t, "{control-plane: {count: 3}}")
	f.ok(f.refusal(f.request(f.next)))
	f.until("drain cp1")
	cp1, cp2 := f.machines["cp1"], f.machines["cp2"]
	id := f.expect(cp1, protocol.StepRun).Upgrade.ID
	f.ok(f.Upgraded(f.now, cp1.Key, protocol.UpgradeReport{ID: id, Name: "cp1", Waiting: "cp3 does not answer"}))
	f.pass(time.Minute, cp1, cp2)
	f.shows("cp1: running kubeadm upgrade: cp3 does not answer")

	// The machine that it waits for can be removed meanwhile.
	f.ok(f.tryRemove(protocol.RemoveRequest{Name: "cp3"}))
	f.doStep(f.executor([]admission.Application{cp1, cp2}), protocol.RemovalDrain, "")
	f.shows("removing its etcd member")
}

func TestARemovalAsksTheGateAgainAfterItsDrain(t *testing.T) {
	f := start(t, threePlanes)
	planes := f.form("a", "b", "c")
	f.ok(f.tryRemove(protocol.RemoveRequest{Name: "c"}))
	f.pass(time.Minute, planes[0], planes[2])
	f.doStep(planes[0], protocol.RemovalDrain, "")
	f.shows("draining: without c, 1 of etcd's 2 members would be alive")
	f.ok(f.Hear(f.now, planes[1].Key))
	f.doStep(planes[0], protocol.RemovalDrain, "")
	f.doStep(planes[0], protocol.RemovalEtcd, "")
}

func TestNoControlPlaneIsRemovedWhileAnotherRestarts(t *testing.T) {
	f := newCrew(t, 3, 0, 0)
	f.change("etcd: {args: {snapshot-count: 5}}")
	f.steps()
	f.fails(f.tryRemove(protocol.RemoveRequest{Name: "cp2"}), refused, "cp1 is being restarted")
	f.ok(f.tryRemove(protocol.RemoveRequest{Name: "cp1"}))
}

func TestAnUpgradeAndARemovalDoNotWaitForEachOther(t *testing.T) {
	f := newFleet(t, "{control-plane: {count: 3}}")
	f.ok(f.refusal(f.request(f.next)))
	f.until("drain cp1")
	cp1, cp2, cp3 := f.machines["cp1"], f.machines["cp2"], f.machines["cp3"]
	f.pass(time.Minute, cp1, cp2)
	f.ok(f.tryRemove(protocol.RemoveRequest{Name: "cp3"}))
	done := protocol.UpgradeReport{ID: f.expect(cp1, protocol.StepRun).Upgrade.ID, Name: "cp1"}
	f.ok(f.Upgraded(f.now, cp1.Key, done))
	f.shows("cp1: running kubeadm upgrade: cp3 is")

	// Back before its drain has ended, cp3 keeps its vote until cp1 is through.
	f.ok(f.Hear(f.now, cp3.Key))
	f.doStep(f.executor([]admission.Application{cp1, cp2}), protocol.RemovalDrain, "")
	f.shows("draining: cp1 is being restarted")
	f.ok(f.Upgraded(f.now, cp1.Key, done))
	f.shows("cp1: rebooting")
}

func TestTokensThatEndTogetherAreRenewedWithinTheLimitOfAWrite(t *testing.T) {
	f := start(t, threePlanes)
	alive := f.form("a")
	for i := range store.MaxWrite {
		w := f.enrolled("worker", fmt.Sprint("w", i))
		f.say(w, protocol.Report{Phase: protocol.PhaseWaiting, Attempt: 1})
		f.doTasks(alive[0])
		alive = append(alive, w)
	}
	f.now = f.now.Add(time.Hour)
	f.restart()
	for range 10 {
		if f.pass(time.Second, alive...); len(must.Get(f.Take()).Records) > store.MaxWrite {
			t.Fatal("one tick changed more records than a write holds")
		}
	}
	if got := f.View().Tasks(); got != store.MaxWrite {
		t.Errorf("%d of %d tokens are being renewed", got, store.MaxWrite)
	}
}

func TestTaintsThatChangeDuringTheInitReachTheFounder(t *testing.T) {
	f := start(t, "roles: {control-plane: {count: 1, taints: ['old:NoSchedule']}}")
	a := f.enrolled("control-plane", "a")
	f.ok(f.Apply(f.now, parse("roles: {control-plane: {count: 1, taints: ['new:NoSchedule']}}")))
	f.restart()
	got := f.doTasks(f.finish(a, protocol.StepInit))[0].Relabelling
	if !slices.Equal(got.Taint, []string{"new:NoSchedule"}) || !slices.Equal(got.Untaint, []string{"old:NoSchedule"}) {
		t.Errorf("its task has %+v", got)
	}
}
