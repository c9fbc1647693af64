package agent

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/balancer"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/fakekube"
)

const (
	nodePath = "/api/v1/nodes/cp2"
	podPath  = "/api/v1/namespaces/default/pods/app"
)

func (f *fixture) startExecutor(workers ...worker) {
	f.start(executor{received: &f.store.received, workers: workers})
}

// startNodeSteps returns a cluster with a pod on cp2.
func (f *fixture) startNodeSteps(addons func(context.Context, func(string)) error) *fakekube.Server {
	api, admin := fakekube.New(f.t)
	api.Put(nodePath, `{}`)
	api.Put(podPath, `{"metadata": {"namespace": "default"}, "spec": {"nodeName": "cp2"}}`)
	steps := nodeSteps{status: f.status, link: f.link, busy: make(chan struct{}, 1)}
	f.startExecutor(upgradeJobs{steps: steps, admin: admin, addons: addons}, removals{
		steps: steps, gate: f.gate, admin: admin,
		removeMember: func(context.Context, protocol.DesiredState, protocol.Removal) error { return f.call("remove member") },
	})
	return api
}

func (f *fixture) giveRemoval(id uint64, step protocol.RemovalStep) {
	f.change(func(o *protocol.DesiredState) { o.Removals = []protocol.Removal{{ID: id, Step: step, Name: "cp2"}} })
}

func (f *fixture) giveUpgradeJob(id uint64, step protocol.UpgradeStep) {
	f.change(func(o *protocol.DesiredState) {
		o.UpgradeJobs = []protocol.UpgradeJob{{ID: id, Step: step, Name: "cp2"}}
	})
}

func TestOnlyKilnsOwnCordonIsGivenBack(t *testing.T) {
	const cordoned = `{"spec": {"unschedulable": true}}`
	for name, c := range map[string]struct {
		node           string
		drained, stays bool
	}{
		"open":                               {`{}`, true, false},
		"an operator's":                      {cordoned, true, true},
		"an operator's, after a restore":     {cordoned, false, true},
		"that of the last release's upgrade": {`{"metadata": {"annotations": {"kiln/cordoned": "upgrade"}}, "spec": {"unschedulable": true}}`, false, false},
	} {
		for kind, give := range map[string]func(*fixture, uint64, string){
			"removed":  func(f *fixture, id uint64, step string) { f.giveRemoval(id, protocol.RemovalStep(step)) },
			"upgraded": func(f *fixture, id uint64, step string) { f.giveUpgradeJob(id, protocol.UpgradeStep(step)) },
		} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				scenario(t, func(f *fixture) {
					api := f.startNodeSteps(nil)
					api.Put(nodePath, "%s", c.node)
					closed := func() bool { return strings.Contains(api.JSON(nodePath), `"unschedulable":true`) }
					if c.drained {
						give(f, 1, "drain")
						f.want(time.Minute+time.Millisecond, kind+" 1 waiting for default/app to end", kind+" 1 done")
						equal(f, "the cordon of a drained Node", closed(), true)
					}
					give(f, 2, "uncordon")
					f.want(time.Minute, kind+" 2 done")
					equal(f, "the cordon", closed(), c.stays)
					equal(f, "Kiln's mark", strings.Contains(api.JSON(nodePath), "kiln/cordoned"), false)
				})
			})
		}
	}
}

func TestAStepThatHasGoneToAnotherIsNotDone(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.giveRemoval(1, protocol.RemovalDelete)
		f.giveUpgradeJob(2, protocol.UpgradeAddons)
		f.changeUnsent(func(o *protocol.DesiredState) { o.Removals, o.UpgradeJobs = nil, nil })
		api := f.startNodeSteps(func(context.Context, func(string)) error { return f.call("add-ons") })
		f.want(time.Minute)
		equal(f, "the number of requests", len(api.Requests()), 0)
	})
}

func TestARemovalLeavesAnAPIServerUp(t *testing.T) {
	for step, calls := range map[protocol.RemovalStep][]string{protocol.RemovalDrain: {"removed 1 done"}, protocol.RemovalEtcd: {"remove member", "removed 1 done"}} {
		for _, mended := range [][]balancer.Health{{up, up, down}, {down, up, up}, {down, down, down}} {
			scenario(t, func(f *fixture) {
				f.asControlPlane(down, up, down)
				f.startNodeSteps(nil).Delete(podPath)
				f.giveRemoval(1, step)
				f.want(time.Minute, "removed 1 cp2 has the only API server that is ready")
				f.asControlPlane(mended...)
				f.want(probeInterval, calls...)
			})
		}
	}
}

func TestANodeThatStillReportsIsNotForgotten(t *testing.T) {
	scenario(t, func(f *fixture) {
		api := f.startNodeSteps(nil)
		f.giveRemoval(1, protocol.RemovalForget)
		f.want(time.Second, "removed 1 its kubelet still reports")
		api.Put(nodePath, `{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`)
		f.want(time.Minute, "removed 1 done")
		equal(f, "what is left", api.JSON(nodePath)+api.JSON(podPath), "nullnull")
	})
}

func TestAControlPlaneThatCannotReachTheClusterSaysSoWhileItHasTheWork(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.startNodeSteps(nil).SetDown(true)
		f.giveRemoval(1, protocol.RemovalDrain)
		equal(f, "the error", f.report().Error, `removing cp2: Get "https://fake.invalid/api/v1/nodes/cp2": connection refused`)
		f.change(func(o *protocol.DesiredState) { o.Removals = nil })
		f.after(0)
		f.want(time.Hour)
		equal(f, "the error", f.report().Error, "")
	})
}

func TestOneNodesStepDoesNotClearTheErrorOfAnothers(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.startNodeSteps(nil)
		f.change(func(o *protocol.DesiredState) {
			o.Removals = []protocol.Removal{{ID: 1, Step: "new", Name: "cp2"}, {ID: 2, Step: protocol.RemovalUncordon, Name: "cp3"}}
			o.UpgradeJobs = []protocol.UpgradeJob{{ID: 3, Step: "new", Name: "w1"}, {ID: 4, Step: protocol.UpgradeUncordon, Name: "w2"}}
		})
		f.after(time.Second)
		minute, stop := context.WithTimeout(f.t.Context(), time.Minute)
		defer stop()
		r, err := f.status.Report.Await(minute, func(r protocol.Report) bool { return strings.Count(r.Error, "does not know the step") != 2 })
		if err == nil {
			f.t.Errorf("the error became %q", r.Error)
		}
	})
}

func TestABadAdminConfIsNamedAndCanBeMended(t *testing.T) {
	scenario(t, func(f *fixture) {
		refused, stale := fakekube.New(f.t)
		refused.SetDown(true)
		_, mended := fakekube.New(f.t)
		var file atomic.Pointer[kube.Client]
		file.Store(stale)
		f.start(administrator{
			status: f.status, connect: func() (*kube.Client, error) { return file.Load(), nil },
			install:     func(ctx context.Context, admin *kube.Client) error { return join.Install(ctx, admin, nil) },
			controllers: func(*kube.Client) control.List { return control.List{f.status.Step("", f.does("work"))} },
		})
		f.want(time.Minute)
		if got := f.report().Error; !strings.HasPrefix(got, "it cannot do the cluster's work with /etc/kubernetes/admin.conf: ") {
			t.Errorf("the error is %q", got)
		}
		file.Store(mended)
		f.want(time.Minute, "work")
		equal(f, "the error", f.report().Error, "")
	})
}

func TestAddonsThatDoNotComeUpFailTheUpgradeOnce(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.startNodeSteps(func(context.Context, func(string)) error { return f.call("add-ons") })
		f.fail("add-ons", errBroken)
		f.giveUpgradeJob(4, protocol.UpgradeAddons)
		f.wantUpgrade("broken", "add-ons")
		f.fail("add-ons", health.Undone("coredns", health.Exited("Error: no such plugin"), nil))
		const failure = "failed: coredns does not start: Error: no such plugin; the change was undone"
		f.wantUpgrade(failure, "add-ons")
		f.wantUpgrade(failure)
	})
}

func TestMovingAddonsHoldsUpNoRemovalAndStopsWhenWithdrawn(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.startNodeSteps(func(ctx context.Context, _ func(string)) error {
			<-ctx.Done()
			return f.call("stopped")
		})
		f.giveUpgradeJob(4, protocol.UpgradeAddons)
		f.giveRemoval(5, protocol.RemovalDelete)
		f.want(time.Minute+time.Millisecond, "removed 5 done")
		f.change(func(o *protocol.DesiredState) { o.UpgradeJobs, o.Removals = nil, nil })
		f.want(time.Hour, "stopped")
	})
}

func TestATaskIsDoneOnceAndSettledEvenIfItIsWithdrawn(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.startExecutor(admissions{
			status: f.status, link: f.link, received: &f.store.received, recorded: &control.Value[int]{},
			do: func(ctx context.Context, task protocol.Task) (protocol.TaskResult, error) {
				control.Sleep(ctx, time.Second)
				return protocol.TaskResult{ID: task.ID}, errors.Join(ctx.Err(), f.call("do", task.ID))
			},
		})
		f.change(func(o *protocol.DesiredState) { o.Tasks = []protocol.Task{{ID: "1"}} })
		f.want(time.Hour, "do 1", "settle 1")
		f.change(func(o *protocol.DesiredState) { o.Tasks = []protocol.Task{{ID: "2"}, {ID: "3"}} })
		f.after(0)
		f.change(func(o *protocol.DesiredState) { o.Tasks = nil })
		f.want(time.Hour, "do 2", "settle 1")
	})
}

type fakeAddons struct{ f *fixture }

func (a fakeAddons) Apply(_ context.Context, wanted protocol.Addons) error {
	return a.f.call("apply", wanted.Revision)
}
func (a fakeAddons) Forgotten(context.Context) bool { return a.f.call("look") != nil }

func TestAddonsAreReportedOnlyWhileTheyHold(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.startExecutor(addonKeeper{status: f.status, link: f.link, newApplier: func() addonApplier { return fakeAddons{f} }})
		f.change(func(o *protocol.DesiredState) { o.Addons, o.Frozen = "a", true })
		f.want(time.Second)
		equal(f, "the frozen revision", f.report().Addons, "")
		f.change(func(o *protocol.DesiredState) { o.Frozen = false })
		f.want(time.Hour+time.Second, "apply a", "look")
		equal(f, "the revision", f.report().Addons, "a")
		f.fail("look", errors.New("the record is gone"))
		f.want(time.Minute, "look", "apply a")
		f.change(func(o *protocol.DesiredState) { o.Addons = "" })
		equal(f, "the withdrawn revision", f.report().Addons, "")
	})
}

func TestASnapshotIsTriedOnce(t *testing.T) {
	scenario(t, func(f *fixture) {
		file := filepath.Join(f.t.TempDir(), "etcd.db")
		succeeds(t, os.WriteFile(file, make([]byte, protocol.PieceSize+1), 0o600))
		f.startExecutor(snapshotSender{link: f.link, with: func(_ context.Context, _ protocol.DesiredState, use func(string) error) error {
			if err := f.call("take"); err != nil {
				return err
			}
			return use(file)
		}})
		f.change(func(o *protocol.DesiredState) { o.Snapshot = "a" })
		f.want(time.Hour, "take", "put a 0", "put a 1")
		f.fail("take", errBroken)
		f.change(func(o *protocol.DesiredState) { o.Snapshot = "b" })
		f.want(time.Hour, "take", "put b 0 broken")
	})
}

func TestOpenRequestsAreJudgedAgainAfterAnAdmission(t *testing.T) {
	scenario(t, func(f *fixture) {
		api, admin := fakekube.New(f.t)
		api.Put(join.RequestsPath+"/open", `{}`)
		api.Put(join.RequestsPath+"/answered", `{"status": {"conditions": [{"type": "Approved"}]}}`)
		var recorded control.Value[int]
		f.start(approver{status: f.status, admin: admin, recorded: &recorded, approve: func(_ context.Context, _ *kube.Client, open []join.Request) error {
			return f.call("judge", len(open))
		}})
		f.after(time.Second)
		recorded.Set(1)
		f.want(0, "judge 1")
	})
}

func TestTheProberFollowsItsOwnAPIServer(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.start(apiProber{status: f.status, desired: f.desired, serving: &f.serving, probe: f.gate.probe})
		for _, own := range []balancer.Health{up, balancer.Unready, up, down} {
			f.asControlPlane(own, up)
			f.after(probeInterval + time.Millisecond)
			equal(f, "serving", [2]bool{f.serving.Get(), f.report().Serving}, [2]bool{own == up, own == up})
		}
	})
}
