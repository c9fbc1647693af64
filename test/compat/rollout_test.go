package compat

import (
	"encoding/json"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// fleet is a cluster whose machines do what a rollout asks.
type fleet struct {
	site
	members map[string]*member
	passed  *atomic.Int64
}

// member is all that a machine keeps while the rendezvous is replaced.
type member struct {
	pki.Pair
	Report protocol.Report `json:"report"`
}

func (r release) serveFleet(dir string, m manifests.Manifest, from time.Time) fleet {
	passed := new(atomic.Int64)
	return fleet{r.serve(dir, m, func() time.Time { return from.Add(time.Duration(passed.Load())) }), map[string]*member{}, passed}
}

// resume serves a state folder to the machines that were put aside under name.
func (r release) resume(dir, name string) fleet {
	f := r.serveFleet(dir, manifests.Manifest{}, later())
	f.machines = name + ".machines.json"
	f.members = load[map[string]*member](r, f.machines)
	return f
}

func (f fleet) putAside(name string) {
	f.stop()
	f.pack(name+".tar.zst", f.state.Dir)
	save(f.release, name+".machines.json", f.members)
}

func (f fleet) machine(name string) machine {
	return machine{f.dial(must(f.members[name].TLS())), f.site, f.members[name].Pair}
}

// until has the machines obey, and returns before any acts on a desired state that is as wanted.
func (f fleet) until(wanted func(name string, o protocol.DesiredState) bool) {
	const round = 100 * time.Millisecond
	machines := map[string]machine{}
	for name := range f.members {
		machines[name] = f.machine(name)
	}
	for start := time.Now(); time.Since(start) < 3*time.Minute; time.Sleep(round) {
		for _, name := range slices.Sorted(maps.Keys(machines)) {
			o := must(machines[name].Poll(f.Context(), ""))
			if wanted(name, o) {
				return
			}
			machines[name].obey(o, &f.members[name].Report)
		}
		f.passed.Add(int64(round))
	}
	f.Fatalf("the rollout is stuck: %+v", f.status())
}

func (f fleet) status() protocol.Status {
	admin := f.dial(f.certificate(owner))
	defer admin.Close()
	return must(admin.Status(f.Context(), ""))
}

func (m machine) obey(o protocol.DesiredState, r *protocol.Report) {
	ctx := m.site.Context()
	for _, job := range o.UpgradeJobs {
		m.site.check(m.Upgraded(ctx, protocol.UpgradeReport{ID: job.ID, Name: job.Name}))
	}
	if u := o.Upgrade; u != nil {
		m.site.check(m.Upgraded(ctx, protocol.UpgradeReport{ID: u.ID, Name: o.Machine.Name}))
		if u.Step == protocol.UpgradeReboot {
			r.Booted = booted(u.Image)
		}
	}
	if t := o.ApplyStep; t != nil {
		if r.ApplyStep = (protocol.ApplyReport{Number: t.Number, Manifest: t.Manifest, Shared: t.Shared}); t.Shared == nil {
			r.Parts = o.Parts
		}
	}
	m.site.check(m.Report(ctx, *r))
}

func imageWith(kubernetes string) protocol.Image {
	sum := digest.FromString(kubernetes)
	return protocol.Image{
		Repository: "registry.example/os", Digest: sum.String(), Key: "a stand-in for a key", Kubernetes: kubernetes, Etcd: "3.7.4",
		Builds: []protocol.ImageBuild{{Arch: "amd64", RootHash: sum.Encoded(), Size: 1 << 30, Layout: 1, State: 1}},
	}
}

func booted(image protocol.Image) protocol.Booted {
	return protocol.Booted{Slots: protocol.Slots{Arch: "amd64", Size: 4 << 30, Running: image.Builds[0].RootHash}, Kubernetes: image.Kubernetes, Etcd: image.Etcd}
}

func (r release) changed() protocol.ChangeRequest {
	return protocol.ChangeRequest{Batch: 2, Manifest: r.manifest(
		"roles.worker.kubelet.config.maxPods=50", "roles.worker.labels={rack: a}", "roles.worker.taints=[slow:PreferNoSchedule]", "cluster.kubeProxy.config.conntrack.maxPerCore=1",
	)}
}

func upgradeRequest() protocol.UpgradeRequest {
	return protocol.UpgradeRequest{Image: new(imageWith("1.38.0")), Batch: 2, PatienceSeconds: 600, Force: true}
}

// recordRollouts puts a cluster aside in the middle of kiln apply, and again in the middle of kiln upgrade.
func recordRollouts(r release) {
	ctx, m := r.Context(), r.manifest()
	st := must(keyring.Open(r.TempDir()+"/state", m, then))
	f := r.serveFleet(st.Dir, m, then)
	for i, name := range []string{"cp1", "w1", "w2"} {
		host, role := byte(11+i), "worker"
		if i == 0 {
			role = "control-plane"
		}
		n := f.enrol(role, name, host)
		o := n.await(func(o protocol.DesiredState) bool { return o.Step == protocol.StepInit || o.Step == protocol.StepJoin })
		r.check(n.Commit(ctx, protocol.Commit{Fence: o.Fence}))
		f.members[name] = &member{n.pair, report(host, protocol.Report{
			Phase: protocol.PhaseReady, Serving: i == 0, Parts: o.Parts, Booted: booted(imageWith(m.Image.Kubernetes)),
		})}
		r.check(n.Report(ctx, f.members[name].Report))
		f.machine("cp1").work()
	}

	change, admin := r.changed(), f.dial(f.certificate(owner))
	change.DryRun = true
	change.Consent, change.DryRun = must(admin.Change(ctx, change)).Consent, false
	must(admin.Change(ctx, change))
	f.until(func(name string, o protocol.DesiredState) bool {
		if name != "w1" || o.ApplyStep == nil {
			return false
		}
		f.members[name].Report.ApplyStep = protocol.ApplyReport{Number: o.ApplyStep.Number, Manifest: o.ApplyStep.Manifest, Doing: "restarts kubelet"}
		return true
	})
	r.check(f.machine("w1").Report(ctx, f.members["w1"].Report))
	f.machine("cp1").await(func(o protocol.DesiredState) bool { return len(o.Tasks) == 2 })
	f.putAside("applying")

	f = r.resume(st.Dir, "applying")
	f.finishApply()
	must(f.dial(f.certificate(owner)).Upgrade(ctx, upgradeRequest()))
	f.until(func(_ string, o protocol.DesiredState) bool {
		return o.Upgrade != nil && o.Upgrade.Step == protocol.UpgradeReboot
	})
	f.backUp(f.machine("cp1"), "upgrading.backup")
	f.putAside("upgrading")
}

func (f fleet) survey() (all []exchange) {
	all = append(all, ask(owner, protocol.RouteStatus, protocol.Poll{}))
	for _, name := range slices.Sorted(maps.Keys(f.members)) {
		all = append(all, ask(name, protocol.RouteReport, f.members[name].Report), ask(name, protocol.RoutePoll, protocol.Poll{}))
	}
	return all
}

func TestApplyUnderWay(t *testing.T) { eachRelease(t, checkApplying) }

func checkApplying(r release) {
	f := r.resume(r.unpack("applying.tar.zst"), "applying")
	f.replay("applying.jsonl", func() []exchange {
		again := r.changed()
		again.DryRun = true
		return append(f.survey(), ask(owner, protocol.RouteChange, again), ask(owner, protocol.RouteUpgrade, upgradeRequest()))
	})
	f.finishApply()
}

func (f fleet) finishApply() {
	plane := f.machine("cp1")
	f.until(func(name string, _ protocol.DesiredState) bool {
		plane.work()
		return name == "w2" && f.status().Change.Behind == 0
	})
}

func TestUpgradeUnderWay(t *testing.T) { eachRelease(t, checkUpgrading) }

func checkUpgrading(r release) {
	f := r.resume(r.unpack("upgrading.tar.zst"), "upgrading")
	f.replay("upgrading.jsonl", func() []exchange {
		// A blob comes back bare, so this one is JSON, as all other answers are.
		data := json.RawMessage(`{"a":"blob"}`)
		blob, trial := protocol.ImageBlob{Digest: digest.FromBytes(data).String(), Data: data}, f.members["cp1"].Report
		trial.Booted = booted(*upgradeRequest().Image)
		trial.Booted.OnTrial, trial.Booted.Idle, trial.Booted.IdleState = true, f.members["cp1"].Report.Booted.Running, protocol.IdlePrevious
		return append(f.survey(),
			ask("cp1", protocol.RouteReport, trial),
			ask("cp1", protocol.RouteUpgraded, protocol.UpgradeReport{ID: 1, Name: "cp1", Failure: "of a step long past"}),
			ask(owner, protocol.RouteUpgrade, upgradeRequest()),
			ask(owner, protocol.RouteUpgrade, protocol.UpgradeRequest{Cancel: true, DryRun: true}),
			ask(owner, protocol.RouteImageOffer, protocol.ImageOffer{Digests: []string{blob.Digest}}),
			ask(owner, protocol.RouteImagePut, blob),
			ask("w1", protocol.RouteImageGet, protocol.ImageBlob{Digest: blob.Digest}),
			ask(owner, protocol.RouteStatus, protocol.Poll{}),
		)
	})
	f.until(func(_ string, o protocol.DesiredState) bool { return o.Upgraded != "" })
	if got := f.status().Rollout; got.State != protocol.RolloutDone || got.Done != len(f.members) {
		r.Errorf("the upgrade ended as %+v", got)
	}
}

func TestBackupOfAnUpgrade(t *testing.T) { eachRelease(t, checkUpgradeBackup) }

func checkUpgradeBackup(r release) {
	f := r.resume(r.restore("upgrading", "upgrading.backup.json", false), "upgrading")
	f.replay("upgrading.revived.jsonl", f.survey)
}
