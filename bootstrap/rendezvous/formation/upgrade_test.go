package formation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/test/must"
)

// fleet is a running cluster whose machines do what an upgrade asks.
type fleet struct {
	*fixture
	old, next string
	machines  map[string]admission.Application
	runs      map[string]protocol.Booted
	// off machines say nothing, and stuck ones are never drained.
	off, stuck map[string]bool
	// addons is how that job fails, and mute is a control plane that does no job.
	addons, mute string
	// log has each step as it was done, and most is the most machines that were busy at once.
	log  []string
	most int
}

func emptyFleet(t *testing.T, roles string) *fleet {
	f := &fleet{fixture: start(t, "image: {layers: [lb]}\nroles: "+roles), machines: map[string]admission.Application{}, runs: map[string]protocol.Booted{}, off: map[string]bool{}, stuck: map[string]bool{}}
	f.old = f.roster.Spec().Kubernetes()
	f.next = nextMinor(f.old, 1)
	return f
}

func newFleet(t *testing.T, roles string, others ...string) *fleet {
	f := emptyFleet(t, roles)
	for _, a := range f.form([]string{"cp1", "cp2", "cp3"}[:f.roster.Spec().Manifest.Roles["control-plane"].Count]...) {
		f.machines[a.Hostname], f.runs[a.Hostname] = a, booted(f.old)
	}
	for _, name := range others {
		f.boot(name, f.old)
	}
	f.run(2)
	return f
}

// boot takes the role from the name, less its number.
func (f *fleet) boot(name, kubernetes string) admission.Application {
	a := f.machine(strings.TrimRight(name, "0123456789"), name)
	a.Kubernetes = kubernetes
	f.ok(f.try(a))
	f.machines[name], f.runs[name] = a, booted(kubernetes)
	return a
}

func (f *fleet) request(kubernetes string, only ...string) protocol.UpgradeRequest {
	return protocol.UpgradeRequest{Image: imageOf(kubernetes, "3.7.0"), Only: only, PatienceSeconds: 60}
}

func (f *fleet) refusal(r protocol.UpgradeRequest) error {
	_, err := f.Upgrade(f.now, r)
	return err
}

func (f *fleet) run(seconds int) {
	for range seconds {
		for _, name := range slices.Sorted(maps.Keys(f.machines)) {
			if !f.off[name] {
				f.act(name, f.machines[name].Key)
			}
		}
		f.pass(time.Second)
		f.most = max(f.most, f.View().Status().Rollout.Busy)
	}
}

func (f *fleet) act(name, key string) {
	o := must.Get(f.DesiredState(key))
	if o.Step == protocol.StepJoin || o.Step == protocol.StepInit {
		f.ok(f.Commit(f.now, key, o.Fence))
	}
	if o.Tasks != nil {
		f.ok(f.Settle(f.now, key, f.results(o.Tasks)))
	}
	done := func(id uint64, step protocol.UpgradeStep, name string) {
		if line := strings.TrimSpace(fmt.Sprint(step, " ", name)); !slices.Contains(f.log, line) {
			f.log = append(f.log, line)
		}
		f.ok(f.Upgraded(f.now, key, protocol.UpgradeReport{ID: id, Name: name}))
	}
	if name == f.mute {
		o.UpgradeJobs = nil
	}
	for _, job := range o.UpgradeJobs {
		if job.Step == protocol.UpgradeAddons && f.addons != "" {
			f.ok(f.Upgraded(f.now, key, protocol.UpgradeReport{ID: job.ID, Failure: f.addons}))
		} else if !f.stuck[job.Name] || job.Step != protocol.UpgradeDrain || job.Force {
			done(job.ID, job.Step, job.Name)
		}
	}
	if u := o.Upgrade; u != nil {
		if done(u.ID, u.Step, name); u.Step == protocol.UpgradeReboot {
			f.runs[name] = booted(u.Image.Kubernetes)
		}
	}
	r := protocol.Report{Phase: protocol.PhaseWaiting, Booted: f.runs[name], EtcdReady: len(o.Etcd) > 0}
	if o.Step == protocol.StepRun {
		r.Phase, r.Serving = protocol.PhaseReady, strings.HasPrefix(name, "cp")
	}
	f.ok(f.Report(f.now, key, r))
}

// until runs up to the moment at which that step has been done.
func (f *fleet) until(step string) {
	f.Helper()
	for i := 0; !slices.Contains(f.log, step); i++ {
		if f.run(1); i > 200 {
			f.Fatalf("no %q in %q: %+v", step, f.log, f.View().Status())
		}
	}
}

func (f *fleet) wantRollout(state protocol.RolloutState, done int) {
	f.Helper()
	if r := f.View().Status().Rollout; r.State != state || r.Done != done {
		f.Fatalf("the rollout is %+v, want %s with %d done, after %q", r, state, done, f.log)
	}
}

func TestUpgradeOrder(t *testing.T) {
	f := newFleet(t, "{control-plane: {count: 3}, lb: {count: 1}}", "worker1", "worker2", "worker3", "lb1")
	r := f.request(f.next)
	r.Batch, r.DryRun = 2, true
	if plan := must.Get(f.Upgrade(f.now, r)); len(plan.Steps) != 5 || plan.Rollout.State != "" || !strings.Contains(fmt.Sprint(plan.Notes), "only a restore") {
		t.Fatalf("the plan is %+v", plan)
	}
	r.DryRun = false
	f.ok(f.refusal(r))
	f.until("kubeadm cp2")
	f.restart()
	f.run(60)
	f.wantRollout(protocol.RolloutDone, 7)
	want := "stage cp1, stage cp2, stage cp3, stage lb1, stage worker1, stage worker2, stage worker3, " +
		"drain cp1, kubeadm cp1, reboot cp1, uncordon cp1, drain cp2, kubeadm cp2, reboot cp2, uncordon cp2, drain cp3, kubeadm cp3, reboot cp3, uncordon cp3, " +
		"addons, reboot lb1, drain worker1, drain worker2, kubeadm worker1, kubeadm worker2, reboot worker1, reboot worker2, uncordon worker1, uncordon worker2, " +
		"drain worker3, kubeadm worker3, reboot worker3, uncordon worker3"
	if got := strings.Join(f.log, ", "); got != want || f.most != 2 {
		t.Errorf("with %d at once, the steps were\n%s, want\n%s", f.most, got, want)
	}
	if o := f.expect(f.machines["worker1"], protocol.StepRun); o.Upgraded != f.next || f.View().Shape().Kubernetes != f.next {
		t.Errorf("the cluster has %s, and a node is told %q", f.View().Shape().Kubernetes, o.Upgraded)
	}
	if plan := must.Get(f.Upgrade(f.now, r)); len(plan.Steps) > 0 {
		t.Errorf("asked again, it would %q", plan.Steps)
	}
}

func TestUpgradeRefusals(t *testing.T) {
	f := newFleet(t, "{control-plane: {count: 3}}", "worker1")
	with := func(change func(*protocol.UpgradeRequest)) error {
		r := f.request(f.next)
		change(&r)
		return f.refusal(r)
	}
	const invalid, refused = protocol.CodeInvalid, protocol.CodeRefused
	f.fails(f.refusal(f.request(nextMinor(f.old, 2))), invalid, "minor versions cannot be skipped")
	f.fails(f.refusal(f.request(nextMinor(f.old, -1))), invalid, "only kiln restore leads back")
	f.fails(f.refusal(f.request(nextMinor(f.old, -4), "worker")), invalid, "more than 3 minor versions behind")
	f.fails(f.refusal(f.request(f.next, "worker1")), invalid, "control planes move together")
	f.fails(f.refusal(f.request(nextMinor(f.old, -1), "cp1")), invalid, "control planes move together")
	f.fails(f.refusal(f.request(f.old, "nobody")), invalid, "no machine has the name")
	f.fails(f.refusal(f.request("latest")), invalid, "does not say what it holds")
	f.fails(with(func(r *protocol.UpgradeRequest) { r.Image.Etcd = "3.6.9" }), invalid, "has moved on to 3.7")
	f.fails(with(func(r *protocol.UpgradeRequest) { r.Image.Etcd = "3.9.0" }), invalid, "etcd 3.9.0")
	f.fails(with(func(r *protocol.UpgradeRequest) { r.Batch = 101 }), invalid, "from 1 to 100")
	f.fails(with(func(r *protocol.UpgradeRequest) { r.PatienceSeconds = 1 }), invalid, "to become ready")
	f.fails(with(func(r *protocol.UpgradeRequest) { r.Image.Builds[0].Arch = "arm64" }), refused, "has no build")
	f.fails(with(func(r *protocol.UpgradeRequest) { r.Image.Builds[0].Size = 4 << 30 }), refused, "slots of 3072 MiB")

	f.runs["worker1"] = booted(nextMinor(f.old, -3))
	f.run(1)
	f.fails(f.refusal(f.request(f.next)), invalid, "upgrade it with --only")
	f.runs["worker1"], f.off["cp2"] = booted(f.old), true
	f.run(40)
	f.fails(f.refusal(f.request(f.next)), refused, "cp2 is silent")
	f.off["cp2"] = false
	f.run(1)

	f.ok(f.refusal(f.request(f.next)))
	f.fails(f.refusal(f.request(f.old)), refused, "another upgrade")
	_, err := f.Remove(f.now, protocol.RemoveRequest{Name: "worker1"})
	f.fails(err, refused, "an upgrade is under way")
	f.until("stage worker1")
	f.fails(f.Upgraded(f.now, f.machines["worker1"].Key, protocol.UpgradeReport{ID: f.roster.Named("cp1").Upgrade.Number, Name: "cp1"}), refused, "not worker1's to do")
	f.ok(f.refusal(protocol.UpgradeRequest{Cancel: true}))
	f.run(5)
	must.Get(f.Remove(f.now, protocol.RemoveRequest{Name: "worker1"}))
	f.fails(f.refusal(f.request(f.next)), refused, "worker1 is being removed")
}

func TestUpgradeStopsAndResumes(t *testing.T) {
	f := newFleet(t, "{control-plane: {count: 3}}", "worker1", "worker2")
	f.ok(f.refusal(f.request(f.next)))
	f.until("kubeadm cp2")
	cp2 := f.machines["cp2"]
	f.ok(f.Upgraded(f.now, cp2.Key, protocol.UpgradeReport{ID: f.expect(cp2, protocol.StepRun).Upgrade.ID, Name: "cp2", Failure: "it went back"}))
	f.boot("worker3", f.next)
	f.run(10)
	f.wantRollout(protocol.RolloutStopped, 2)
	f.shows("cp2: it went back")
	f.shows("stopped halfway")
	f.fails(f.refusal(f.request(f.old)), protocol.CodeInvalid, "only kiln restore leads back")
	if slices.Contains(f.log, "drain cp3") || !slices.Contains(f.log, "uncordon cp2") {
		t.Fatalf("the steps were %q", f.log)
	}

	// A budget holds the next try, which is cancelled, and force gets the third through.
	f.stuck["worker1"] = true
	f.ok(f.refusal(f.request(f.next)))
	f.run(60)
	f.shows("worker1: draining")
	f.ok(f.refusal(protocol.UpgradeRequest{Cancel: true}))
	f.until("uncordon worker1")
	f.run(1)
	f.wantRollout(protocol.RolloutStopped, 4)
	f.ok(f.refusal(f.request(f.next)))
	f.ok(f.refusal(protocol.UpgradeRequest{Force: true}))
	f.run(30)
	f.wantRollout(protocol.RolloutDone, 6)

	// A worker may go back, with no older kubeadm.
	f.log, f.stuck = nil, nil
	f.ok(f.refusal(f.request(f.old, "worker1")))
	f.run(10)
	if got := strings.Join(f.log, ", "); got != "stage worker1, drain worker1, reboot worker1, uncordon worker1" || f.View().Shape().Kubernetes != f.next {
		t.Errorf("the steps were %s", got)
	}
}

func TestUpgradeAndMachinesThatComeAndGo(t *testing.T) {
	f := newFleet(t, "{control-plane: {count: 3}}", "worker1")
	f.off["worker1"] = true
	f.run(60)
	if plan := must.Get(f.Upgrade(f.now, f.request(f.next))); !strings.Contains(fmt.Sprint(plan.Notes), "left out unless they return in time: worker1") {
		t.Errorf("the notes are %q", plan.Notes)
	}
	f.until("kubeadm cp1")
	early, late := f.boot("worker2", f.next), f.boot("worker3", f.old)

	// A dead control plane holds the others until it is removed.
	f.off["cp3"], f.off["cp1"] = true, true
	f.run(60)
	f.off["cp1"] = false
	f.run(10)
	f.shows("cp3 is silent")
	f.expect(early, protocol.StepWait)
	f.expect(late, protocol.StepWait)
	f.shows("waiting until the control plane has moved")
	f.ok(f.Revoke(f.now, protocol.NodeRequest{Name: "cp3"}))
	f.run(30)
	f.wantRollout(protocol.RolloutDone, 4)
	f.expect(late, protocol.StepRun)

	f.off["worker1"] = false
	f.run(1)
	f.shows("run kiln upgrade with an image of that version")
	f.ok(f.refusal(f.request(f.next)))
	f.run(10)
	f.wantRollout(protocol.RolloutDone, 5)
}

func TestRendezvousRestoredFromBeforeAnUpgrade(t *testing.T) {
	f := newFleet(t, "{control-plane: {count: 1}}", "worker1")
	f.ok(f.refusal(f.request(f.next)))
	f.until("drain cp1")
	f.restart()
	backup := maps.Clone(f.store)
	f.run(30)
	f.store = must.Get(Restore(f.now, backup, nil, 1)).Records
	f.State = must.Get(Load(f.now, f.store, testLease))
	f.runs["cp1"] = booted(f.next)
	f.run(5)
	if f.wantRollout(protocol.RolloutStopped, 2); f.View().Shape().Kubernetes != f.next {
		t.Errorf("the rendezvous still takes the cluster for %s", f.View().Shape().Kubernetes)
	}
}

func TestCancelFreesAMachineThatKeptItsImageAndAils(t *testing.T) {
	f := newFleet(t, "{control-plane: {count: 1}}", "worker1")
	f.ok(f.refusal(f.request(f.next)))
	f.until("kubeadm worker1")
	f.off["worker1"] = true
	f.say(f.machines["worker1"], protocol.Report{Phase: protocol.PhaseNotReady, Booted: booted(f.next)})
	f.run(3)
	f.wantRollout(protocol.RolloutRunning, 1)
	f.ok(f.refusal(protocol.UpgradeRequest{Cancel: true}))
	f.run(3)
	f.wantRollout(protocol.RolloutStopped, 2)
}

func TestUpgradeWarnsOfTheLastLiveBalancer(t *testing.T) {
	f := newFleet(t, "{control-plane: {count: 3}, lb: {count: 2}}", "lb1", "lb2")
	r := f.request(f.next)
	r.DryRun = true
	for _, off := range []bool{false, true} {
		f.off["lb2"] = off
		f.run(60)
		if notes := fmt.Sprint(must.Get(f.Upgrade(f.now, r)).Notes); strings.Contains(notes, "only live balancer") != off {
			t.Errorf("with lb2 off: %t, the notes are %s", off, notes)
		}
	}
}

// A member of an etcd that kubeadm does not run may be a Node too, whose join waits for the upgrade.
func TestUpgradeWithAMemberThatHasNotJoined(t *testing.T) {
	for _, by := range []int{0, 1} {
		f := emptyFleet(t, "{cp: {count: 1, runs: [control-plane]}, cpe: {count: 2, runs: [control-plane, etcd]}, etcd: {count: 1}}")
		f.boot("cpe1", f.next)
		f.run(1)
		if f.View().Shape().Kubernetes != f.old {
			t.Fatal("a machine of the wrong image has set the cluster's version")
		}
		f.runs["cpe1"] = booted(f.old)
		for _, name := range []string{"cp1", "cpe2", "etcd1"} {
			f.boot(name, f.old)
		}
		f.run(10)
		f.ok(f.refusal(f.request(f.next)))
		f.ok(f.Revoke(f.now, protocol.NodeRequest{Name: "cpe2"}))
		delete(f.machines, "cpe2")
		must.Get(f.Approve(f.now, protocol.NodeRequest{Name: "cpe3"}))
		late := f.boot("cpe3", []string{f.old, f.next}[by])
		f.run(60)
		f.wantRollout(protocol.RolloutDone, 4)
		if o := f.expect(late, protocol.StepRun); o.LeastEtcd != "3.7.0" {
			t.Errorf("a late member is told of etcd %q", o.LeastEtcd)
		}
	}
}
