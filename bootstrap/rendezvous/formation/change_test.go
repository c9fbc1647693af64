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
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/test/must"
)

// runner is a machine that takes its steps.
type runner struct {
	admission.Application
	parts     protocol.Parts
	step      protocol.ApplyReport
	off, sick bool
}

// crew is a formed cluster of runners.
type crew struct {
	*fixture
	roles string
	all   []*runner
	// shared are the cluster's own parts, as its control planes have left them.
	shared protocol.Parts
}

func newCrew(t *testing.T, planes, etcd, workers int) *crew {
	f := &crew{roles: fmt.Sprintf("roles: {control-plane: {count: %d}, etcd: {count: %d}, worker: {count: %d}}\n", planes, etcd, min(workers, 50))}
	f.fixture = start(t, f.roles)
	f.shared = maps.Clone(f.roster.Spec().SharedParts())
	for i := range etcd {
		f.all = append(f.all, &runner{Application: f.enrolled("etcd", fmt.Sprint("e", i+1))})
	}
	for _, r := range f.all {
		r.parts = f.desired(r).Parts
		f.beat(r)
	}
	for i := range planes {
		f.join("control-plane", fmt.Sprint("cp", i+1))
	}
	for i := range workers {
		f.join("worker", fmt.Sprintf("w%02d", i+1))
	}
	f.seconds(3)
	return f
}

func (f *crew) desired(r *runner) protocol.DesiredState { return must.Get(f.DesiredState(r.Key)) }

func (f *crew) changing() []*membership.Node {
	return f.roster.Select(func(n *membership.Node) bool { return n.Changing != nil })
}

func (f *crew) join(role, name string) {
	f.Helper()
	r := &runner{Application: f.enrolled(role, name)}
	o := f.desired(r)
	r.parts, f.all = o.Parts, append(f.all, r)
	f.ok(f.Commit(f.now, r.Key, o.Fence))
	f.beat(r)
}

func (f *crew) named(name string) *runner {
	return f.all[slices.IndexFunc(f.all, func(r *runner) bool { return r.Hostname == name })]
}

func (f *crew) beat(r *runner) {
	if r.off {
		return
	}
	role := r.Claim.Role
	phase := protocol.PhaseReady
	if r.sick {
		phase = protocol.PhaseNotReady
	}
	f.say(r.Application, protocol.Report{Phase: phase, Parts: r.parts, ApplyStep: r.step, Serving: role == "control-plane" && !r.sick, EtcdReady: role == "etcd" && !r.sick})
	if tasks := f.desired(r).Tasks; len(tasks) > 0 {
		f.ok(f.Settle(f.now, r.Key, f.results(tasks)))
	}
}

func (f *crew) seconds(n int) {
	for range n {
		f.now = f.now.Add(time.Second)
		for _, r := range f.all {
			f.beat(r)
		}
		f.Tick(f.now)
	}
}

func (f *crew) change(cluster string) protocol.ChangePlan {
	f.Helper()
	plan, err := f.Change(f.now, protocol.ChangeRequest{Manifest: parse(f.roles + "cluster: {" + cluster + "}")})
	f.ok(err)
	return plan
}

// end finishes the runner's step.
func (f *crew) end(r *runner, failure string) {
	o := f.desired(r)
	r.step = protocol.ApplyReport{Number: o.ApplyStep.Number, Manifest: o.ApplyStep.Manifest, Failure: failure}
	switch {
	case failure != "":
	case o.ApplyStep.Shared != nil:
		r.step.Shared = o.ApplyStep.Shared
		maps.Copy(f.shared, o.ApplyStep.Shared)
	default:
		r.parts = o.Parts
	}
	f.beat(r)
}

// steps names those who have one after a moment, and the cluster's parts among them.
func (f *crew) steps() (holders []*runner, text string) {
	f.seconds(2)
	var names []string
	for _, r := range f.all {
		if t := f.desired(r).ApplyStep; t != nil {
			holders, names = append(holders, r), append(names, r.Hostname)
			if t.Shared != nil {
				names[len(names)-1] += fmt.Sprint(slices.Sorted(maps.Keys(t.Shared)))
			}
		}
	}
	return holders, strings.Join(names, " ")
}

// goes has the steps come in that order, and succeed.
func (f *crew) goes(rounds ...string) {
	f.Helper()
	for _, want := range rounds {
		holders, got := f.steps()
		if got != want {
			f.Fatalf("the step is with %q, want %q: %+v", got, want, f.View().Status().Change)
		}
		for _, r := range holders {
			f.end(r, "")
		}
	}
}

func TestChangeGoesInStages(t *testing.T) {
	f := newCrew(t, 2, 3, 21)
	plan := f.change("logLevel: 2, etcd: {args: {snapshot-count: 5}}, dns: {upstreams: [192.0.2.1]}")
	if got := fmt.Sprint(plan.Changed, len(plan.Keys), len(plan.Steps), plan.Steps[1].Machines, plan.Steps[1].Parts); got != "[cluster] 3 5 [e1 e2 e3] [etcd]" {
		t.Errorf("the plan is %s: %+v", got, plan)
	}
	f.goes("e1", "e2")
	f.restart()
	f.goes("e3", "cp1", "cp2", "cp1[kubeadm]", "w01")
	for i := 2; i < 21; i += 2 {
		f.goes(fmt.Sprintf("w%02d w%02d", i, i+1))
	}
	f.goes("cp1[corefile kube-proxy]", "")
	if f.apply.Holds(rollout.Settings) != nil || f.View().Status().Change.Behind != 0 {
		t.Errorf("it is not over: %+v", f.View().Status().Change)
	}
}

func TestAFailureStopsUntilAManifestIsApplied(t *testing.T) {
	f := newCrew(t, 3, 0, 1)
	f.change("apiServer: {args: {event-ttl: soon}}")
	f.steps()
	f.end(f.named("cp1"), "unknown flag")
	f.restart()
	f.goes("", "")
	f.shows("Stopped:cp1: unknown flag")
	if plan := f.change(""); len(plan.Steps) > 0 {
		t.Errorf("the old manifest takes %v", plan.Steps)
	}
	f.goes("")

	// A failure under a manifest that has been mended since stops nothing.
	f.change("apiServer: {args: {event-ttl: soon}}")
	f.steps()
	cp1 := f.named("cp1")
	step := f.desired(cp1).ApplyStep
	f.change("apiServer: {args: {profiling: false}}")
	cp1.step = protocol.ApplyReport{Number: step.Number, Manifest: step.Manifest, Failure: "unknown flag"}
	f.goes("cp1", "cp2", "cp3", "cp1[kubeadm]", "")
}

func TestEtcdsMachinesHearOfEachOthersSteps(t *testing.T) {
	f := newCrew(t, 3, 0, 1)
	busy := func(want bool) {
		t.Helper()
		if cp, w := f.desired(f.named("cp3")).MemberBusy, f.desired(f.named("w01")).MemberBusy; cp != want || w {
			t.Errorf("a control plane hears %t and a worker %t, want %t and false", cp, w, want)
		}
	}
	busy(false)
	f.change("apiServer: {args: {profiling: false}}")
	f.steps()
	busy(true)
	f.goes("cp1", "cp2", "cp3", "cp1[kubeadm]", "")
	busy(false)
}

func TestControlPlanesWaitForEachOther(t *testing.T) {
	f := newCrew(t, 3, 0, 2)
	f.named("cp3").off, f.named("w02").off = true, true
	f.seconds(60)
	f.change("node: {kubelet: {config: {maxPods: 50}}}")
	f.goes("")
	f.shows("cp1 waits until the others are healthy: cp3 is silent")
	f.named("cp3").off, f.named("cp2").sick = false, true
	f.goes("cp2", "")
	f.named("cp2").sick = false
	f.goes("cp1", "cp3", "w01", "")
	if c := f.View().Status().Change; c.Behind != 0 || !slices.Equal(c.Away, []string{"w02"}) {
		t.Errorf("with a worker off: %+v", c)
	}
	f.named("w02").off = false
	f.goes("w02", "")
}

func TestWhatIsDownCanBeMended(t *testing.T) {
	f := newCrew(t, 3, 0, 0)
	f.named("cp1").sick, f.named("cp2").sick = true, true
	f.change("etcd: {args: {snapshot-count: 5}}")
	f.goes("")
	f.change("apiServer: {args: {profiling: false}}")
	for _, r := range f.all[:2] {
		// The second has healthy company, so its own health is asked for.
		if _, got := f.steps(); got != r.Hostname || f.desired(r).ApplyStep.Mending != (got == "cp1") {
			t.Fatalf("the step is with %q: %+v", got, f.desired(r).ApplyStep)
		}
		r.sick = false
		f.end(r, "")
	}
	f.goes("cp3")
}

func TestJoinsAndChanges(t *testing.T) {
	f := newCrew(t, 1, 0, 0)
	f.roles = "roles: {control-plane: {count: 3}, worker: {count: 1}}\n"
	f.change("logLevel: 2")
	second := f.enrolled("control-plane", "cp2")
	if why := f.expect(second, protocol.StepWait).Reason; !strings.Contains(why, "kiln apply") {
		t.Errorf("it is %s", why)
	}
	// It has the kubelet's old configuration, from the cluster.
	f.join("worker", "w1")
	f.goes("cp1", "cp1[kubeadm]")
	parts := f.expect(second, protocol.StepJoin).Parts
	f.finish(second, protocol.StepJoin)
	f.say(second, protocol.Report{Serving: true, Parts: parts})
	f.goes("w1", "cp1[kube-proxy]", "")
}

func TestLabelsAndTaintsOutliveAReplacedTask(t *testing.T) {
	f := newCrew(t, 1, 0, 0)
	f.change("node: {labels: {a: b, c: d}, taints: [x=1:NoSchedule]}")
	f.seconds(3)
	cp := f.named("cp1")
	for _, body := range []string{"labels: {c: d}, taints: [x=2:NoSchedule]", "labels: {e: f}, taints: [x=2:NoSchedule]"} {
		f.change("node: {" + body + "}")
		f.Tick(f.now)
		f.restart()
		f.say(cp.Application, protocol.Report{Phase: protocol.PhaseReady, Serving: true, Parts: cp.parts})
	}
	if got := fmt.Sprint(f.desired(cp).Tasks[0].Relabelling); got != "{[a c] [x=1:NoSchedule] [x=2:NoSchedule]}" || !f.View().Status().Nodes[0].Ready {
		t.Errorf("the task is %s, of %+v", got, f.View().Status().Nodes[0])
	}
	f.goes("")
}

func TestDeletionsNeedConsent(t *testing.T) {
	f := newCrew(t, 1, 0, 0)
	f.roles += "image: {layers: [nfs]}\n"
	f.change("nfs: {volumes: {a: {size: 1GiB, server: nas.example, path: /a}}}")
	r := protocol.ChangeRequest{Manifest: parse(f.roles), DryRun: true}
	plan := must.Get(f.Change(f.now, r))
	if len(plan.Destroys) != 1 || !strings.HasPrefix(plan.Destroys[0], "PersistentVolume a") {
		t.Fatalf("it deletes %q", plan.Destroys)
	}
	f.change("nfs: {volumes: {a: {size: 1GiB, server: nas.example, path: /a}, b: {size: 1GiB, server: nas.example, path: /b}}}")
	r.DryRun, r.Consent = false, plan.Consent
	_, err := f.Change(f.now, r)
	f.fails(err, protocol.CodeRefused, "not what was agreed to")
	f.shows("nfs-volumes")
}

func TestRefusalsNameTheKey(t *testing.T) {
	f := newCrew(t, 1, 0, 1)
	for body, want := range map[string]string{
		"network: {nodePrefix: 25}":                 "cluster.network.nodePrefix cannot",
		"kubeProxy: {mode: none}":                   "cluster.kubeProxy.mode cannot",
		"etcd: {args: {force-new-cluster: true}}":   "cluster.etcd.args.force-new-cluster cannot",
		"node: {kubelet: {args: {root-dir: /var}}}": "kubelet.args.root-dir cannot be changed for cp1",
		"apiServer: {certSANs: [w01]}":              "w01's kubelet has a certificate too",
	} {
		f.fails(f.Apply(f.now, parse(f.roles+"cluster: {"+body+"}")), protocol.CodeInvalid, want)
	}
}

func TestAChangeAndAnUpgradeNeverMeet(t *testing.T) {
	f := newCrew(t, 1, 0, 1)
	f.named("w01").off = true
	f.seconds(60)
	f.change("node: {kubelet: {config: {maxPods: 50}}}")
	upgrade := func() error {
		_, err := f.Upgrade(f.now, protocol.UpgradeRequest{Image: imageOf(f.roster.Spec().Kubernetes(), "3.7.0"), Only: []string{"w01"}, PatienceSeconds: 60})
		return err
	}
	f.fails(upgrade(), protocol.CodeRefused, "kiln apply")
	f.goes("cp1")
	f.ok(upgrade())
	f.record.Moving, f.named("w01").off = true, false
	f.goes("")
	f.fails(f.Apply(f.now, parse(f.roles)), protocol.CodeRefused, "an upgrade has stopped halfway")
	f.record.Moving = false
	f.goes("w01", "")
}
