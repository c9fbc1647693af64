package formation

import (
	"maps"
	"slices"
	"testing"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

func (f *crew) restore(backup map[string][]byte, snapshot *protocol.Restore) {
	f.store = must.Get(Restore(f.now, backup, snapshot, 1)).Records
	f.State = must.Get(Load(f.now, f.store, testLease))
}

func TestABackupsManifestChangesNothingThatRuns(t *testing.T) {
	const newer = "scheduler: {args: {v: 3}}, registries: {a.example: {blocked: true}}"
	f := newCrew(t, 1, 0, 0)
	f.restart()
	backup, cp := maps.Clone(f.store), f.named("cp1")
	f.change(newer)
	f.goes("cp1", "cp1[kubeadm]")
	running := f.desired(cp)
	f.restore(backup, nil)
	f.goes("", "")
	f.shows("until the next kiln apply")
	if o := change.Hold(running, f.desired(cp)); o.Addons != "" || len(o.Cluster.Registries) != 1 || !maps.Equal(o.Parts, running.Parts) {
		t.Errorf("the node acts on %+v", o)
	}
	if !must.Get(f.Addons(f.now, cp.Key)).Frozen {
		t.Error("a control plane that asks would apply the old add-ons")
	}

	r := protocol.ChangeRequest{Manifest: parse(f.roles + "cluster: {" + newer + "}")}
	plan, err := f.Change(f.now, r)
	f.fails(err, protocol.CodeRefused, "agreed")
	r.Consent = plan.Consent
	must.Get(f.Change(f.now, r))
	f.goes("cp1[kubeadm]", "cp1[coredns corefile kube-proxy]", "")
	if f.desired(cp).Addons == "" {
		t.Error("the add-ons are still withheld")
	}
}

func TestDeletionsDuringARestoreNeedConsent(t *testing.T) {
	f := newCrew(t, 1, 0, 0)
	f.roles += "image: {layers: [nfs]}\n"
	f.change("nfs: {volumes: {a: {size: 1GiB, server: nas.example, path: /a}}}")
	f.restart()
	f.restore(f.store, &protocol.Restore{ID: "sum", Size: 1})
	_, err := f.Change(f.now, protocol.ChangeRequest{Manifest: parse(f.roles)})
	f.fails(err, protocol.CodeRefused, "agreed")
}

func TestOnlyAWorkerThatBeganKeepsItsStepInSilence(t *testing.T) {
	f := newCrew(t, 1, 0, 3)
	f.named("w01").off = true
	f.roles = "roles: {control-plane: {count: 1}, worker: {kubelet: {config: {maxPods: 50}}}}\n"
	f.change("")
	f.seconds(60)
	second := f.named("w02")
	second.step = protocol.ApplyReport{Number: f.desired(second).ApplyStep.Number, Doing: "restarts kubelet"}
	f.beat(second)
	second.off = true
	f.restart()
	f.seconds(120)
	if _, got := f.steps(); got != "w02" {
		t.Errorf("the step is with %q", got)
	}
	f.shows("kiln node remove w02")
}

func TestAnUnfinishedInitHasUsedASeparateEtcd(t *testing.T) {
	f := &crew{roles: "roles: {control-plane: {count: 1}, etcd: {count: 1}}\n"}
	f.fixture = start(t, f.roles)
	f.all = append(f.all, &runner{Application: f.enrolled("etcd", "e1")})
	f.seconds(1)
	f.expect(f.enrolled("control-plane", "cp1"), protocol.StepInit)
	if f.seconds(120); f.record.Lease != nil {
		t.Fatal("the lease has not ended")
	}
	f.fails(f.Apply(f.now, parse(f.roles+"cluster: {network: {dnsDomain: other}}")), protocol.CodeInvalid, "dnsDomain cannot")
}

func TestAWorkerThatReturnsGetsItsTaints(t *testing.T) {
	f := newCrew(t, 1, 0, 0)
	f.change("node: {taints: [a:NoSchedule]}")
	f.seconds(3)
	f.join("worker", "w1")
	if tasks := f.desired(f.named("cp1")).Tasks; len(tasks) != 1 || !slices.Equal(tasks[0].Relabelling.Taint, []string{"a:NoSchedule"}) {
		t.Errorf("the tasks are %+v", tasks)
	}
}
