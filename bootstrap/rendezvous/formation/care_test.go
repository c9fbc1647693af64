package formation

import (
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/test/must"
)

// well is the report of a ready machine in that boot.
func well(boot string, change ...func(*protocol.Report)) protocol.Report {
	r := protocol.Report{Phase: protocol.PhaseReady, Serving: true, BootID: boot, Level: protocol.Level, Etcd: protocol.EtcdMember{ID: "1", Size: 50}}
	for _, c := range change {
		c(&r)
	}
	return r
}

func apiDown(r *protocol.Report) { r.Serving = false }

func (f *fixture) allSay(r protocol.Report, machines ...admission.Application) {
	for _, a := range machines {
		f.say(a, r)
	}
}

// toTend makes the control planes a, b and c, and the worker w.
func toTend(t *testing.T) (f *fixture, all []admission.Application) {
	f = start(t, threePlanes)
	all = append(f.form("a", "b", "c"), f.joined("worker", "w"))
	f.doTasks(all[0])
	f.allSay(well("1"), all...)
	return f, all
}

// reboots asks as the command does: for a plan, and then with it.
func (f *fixture) reboots(r protocol.RebootRequest) error {
	r.DryRun = true
	plan, err := f.Reboot(f.now, r)
	if err == nil {
		r.DryRun, r.BootID, r.Undrained = false, plan.BootID, plan.Undrained
		_, err = f.Reboot(f.now, r)
	}
	return err
}

func (f *fixture) doRebootJob(executor admission.Application, step protocol.UpgradeStep, waiting string) protocol.UpgradeJob {
	f.Helper()
	jobs := f.expect(executor, protocol.StepRun).UpgradeJobs
	if len(jobs) != 1 || jobs[0].Step != step {
		f.Fatalf("the jobs are %+v, want one %s", jobs, step)
	}
	f.ok(f.Upgraded(f.now, executor.Key, protocol.UpgradeReport{ID: jobs[0].ID, Name: jobs[0].Name, Waiting: waiting}))
	return jobs[0]
}

func (f *fixture) toldToReboot(a admission.Application, want bool) {
	f.Helper()
	if got := f.expect(a, protocol.StepRun).Reboot; (got != nil) != want {
		f.Fatalf("%s is told %+v", a.Hostname, got)
	}
}

func TestARebootGoesOnAcrossRestarts(t *testing.T) {
	f, all := toTend(t)
	a, b := all[0], all[1]
	restart := func() { f.restart(); f.allSay(well("1"), a, all[2], all[3]); f.pass(time.Second, all...) }
	f.ok(f.reboots(protocol.RebootRequest{Name: "b"}))
	f.fails(f.reboots(protocol.RebootRequest{Name: "w"}), protocol.CodeRefused, "b is being rebooted")
	f.fails(f.tryRemove(protocol.RemoveRequest{Name: "c"}), protocol.CodeRefused, "b is being rebooted")
	f.doRebootJob(a, protocol.UpgradeDrain, "a budget")
	f.shows("draining: a budget")
	restart()
	f.doRebootJob(a, protocol.UpgradeDrain, "")

	f.say(all[2], well("1", apiDown))
	f.pass(time.Second, all...)
	f.toldToReboot(b, false)
	f.shows("c has no ready API server")
	restart()
	f.toldToReboot(b, true)

	f.say(b, well("2", apiDown))
	restart()
	f.toldToReboot(b, false)
	f.shows("starting: its API server is not ready")
	f.say(b, well("2"))
	f.pass(time.Second, all...)
	f.doRebootJob(a, protocol.UpgradeUncordon, "")
	// A request whose answer was lost.
	if plan := must.Get(f.Reboot(f.now, protocol.RebootRequest{Name: "b", BootID: "1"})); !plan.Done || plan.Unready != "" {
		t.Errorf("got %+v", plan)
	}
}

func TestARebootHasAWayThrough(t *testing.T) {
	t.Run("the kubelet is down", func(t *testing.T) {
		f, all := toTend(t)
		f.say(all[3], well("1", func(r *protocol.Report) { r.Phase = protocol.PhaseNotReady }))
		f.ok(f.reboots(protocol.RebootRequest{Name: "w"}))
		f.pass(time.Second, all...)
		if job := f.doRebootJob(all[0], protocol.UpgradeDrain, ""); !job.Silent || job.Force {
			t.Errorf("the drain is %+v", job)
		}
		f.say(all[3], well("2", func(r *protocol.Report) { r.Phase = protocol.PhaseStarting }))
		f.pass(6*time.Minute, all...)
		if f.roster.Named("w").Rebooting.Step != "uncordon" {
			t.Error("it is waited for without end")
		}
	})
	t.Run("the API is down", func(t *testing.T) {
		f, all := toTend(t)
		f.allSay(well("1", apiDown), all...)
		f.fails(f.reboots(protocol.RebootRequest{Name: "w"}), protocol.CodeRefused, "--force")
		f.ok(f.reboots(protocol.RebootRequest{Name: "w", Force: true}))
		f.pass(time.Second, all...)
		f.toldToReboot(all[3], true)
		f.say(all[3], well("2", func(r *protocol.Report) { r.Phase = protocol.PhaseStarting }))
		f.pass(2*time.Second, all...)
		f.ok(f.reboots(protocol.RebootRequest{Name: "a"}))
		f.pass(time.Second, all...)
		f.toldToReboot(all[0], true)
	})
	t.Run("the API goes after the plan", func(t *testing.T) {
		f, all := toTend(t)
		f.allSay(well("1", apiDown), all...)
		f.fails(second(f.Reboot(f.now, protocol.RebootRequest{Name: "a", BootID: "1"})), protocol.CodeRefused, "may not go down")
	})
	t.Run("another control plane is silent", func(t *testing.T) {
		f, all := toTend(t)
		f.pass(time.Minute, all[0], all[1])
		f.fails(f.reboots(protocol.RebootRequest{Name: "c"}), protocol.CodeRefused, "c is silent, so it cannot be told")
		f.fails(f.reboots(protocol.RebootRequest{Name: "b", Force: true}), protocol.CodeRefused, "c is silent")
		f.ok(f.reboots(protocol.RebootRequest{Name: "b", Now: true}))
		f.pass(time.Second, all[0], all[1])
		f.toldToReboot(all[1], true)
	})
	t.Run("it is cancelled", func(t *testing.T) {
		f, all := toTend(t)
		f.ok(f.reboots(protocol.RebootRequest{Name: "w"}))
		f.ok(f.reboots(protocol.RebootRequest{Name: "w", Cancel: true}))
		f.doRebootJob(all[0], protocol.UpgradeUncordon, "")
		f.pass(time.Second, all...)
		f.toldToReboot(all[3], false)
	})
}

func second[T any](_ T, err error) error { return err }

func TestAnOlderNodeIsRefusedClearly(t *testing.T) {
	f, all := toTend(t)
	f.say(all[1], protocol.Report{Phase: protocol.PhaseReady, Serving: true, BootID: "1"})
	f.fails(f.reboots(protocol.RebootRequest{Name: "b"}), protocol.CodeRefused, "older Kiln")
	f.fails(second(f.Defrag(f.now, protocol.DefragRequest{})), protocol.CodeRefused, "older Kiln")
}

func TestMembersAreDefragmentedInTurn(t *testing.T) {
	f, all := toTend(t)
	f.allSay(well("1", apiDown), all...)
	f.say(all[0], well("1", apiDown, func(r *protocol.Report) { r.Etcd.Leader = true }))
	request := protocol.DefragRequest{Run: must.Get(f.Defrag(f.now, protocol.DefragRequest{DryRun: true})).Run}
	must.Get(f.Defrag(f.now, request))
	f.fails(f.reboots(protocol.RebootRequest{Name: "a"}), protocol.CodeRefused, "being defragmented")
	for _, next := range []admission.Application{all[1], all[2], all[0]} {
		f.restart()
		f.allSay(well("1", apiDown), all...)
		f.pass(3*time.Second, all...)
		step := f.expect(all[0], protocol.StepRun).Defrag
		if step == nil || step.Name != next.Hostname {
			t.Fatalf("the step is %+v, want %s", step, next.Hostname)
		}
		done := well("1", apiDown, func(r *protocol.Report) { r.Defrag.ID, r.Etcd.Size = step.ID, 20 })
		f.allSay(done, all[3], next)
	}
	if plan := must.Get(f.Defrag(f.now, request)); !plan.Done || len(plan.Members) != 3 || plan.Members[2] != (protocol.Defragmented{Name: "a", Before: 50, After: 20}) {
		t.Errorf("got %+v", plan)
	}
	f.pass(time.Minute, all[0], all[1])
	f.fails(second(f.Defrag(f.now, protocol.DefragRequest{})), protocol.CodeRefused, "c is silent")
}

func TestARestoredEtcdHasRoom(t *testing.T) {
	const small = "cluster: {etcd: {args: {quota-backend-bytes: 16777216}}}\n"
	for size, want := range map[int64]string{4 << 20: "16777216", 15 << 20: "32505856"} {
		f := start(t, small)
		f.form("a")
		f.restart()
		r := must.Get(Restore(f.now, f.store, &protocol.Restore{Size: size}, 1))
		f.State = must.Get(Load(f.now, r.Records, testLease))
		must.Get(f.Change(f.now, protocol.ChangeRequest{Manifest: parse(small)}))
		if got := f.roster.Spec().Manifest.Cluster.Etcd.Args["quota-backend-bytes"]; got != want || strings.Contains(strings.Join(r.Notes, ""), got) != (size > 4<<20) {
			t.Errorf("for %d bytes the quota is %s, with the notes %q", size, got, r.Notes)
		}
	}
}
