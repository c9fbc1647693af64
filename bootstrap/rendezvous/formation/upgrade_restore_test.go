package formation

import (
	"maps"
	"slices"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/election"
	"github.com/kiln/kiln/test/must"
)

// restoreOn loses the control planes, and has fresh ones of the backup's version start from its snapshot.
func (f *fleet) restoreOn(planes ...string) {
	f.Helper()
	f.restart()
	f.store = must.Get(Restore(f.now, maps.Clone(f.store), &protocol.Restore{ID: "sum", Size: 1}, 1)).Records
	f.State = must.Get(Load(f.now, f.store, testLease))
	for _, name := range planes {
		delete(f.machines, name)
	}
	f.run(int(election.QuietPeriod.Seconds()) + 1)
	for i, name := range planes {
		a := f.enrolled("control-plane", name)
		f.machines[name], f.runs[name] = a, booted(a.Kubernetes)
		if i == 0 {
			f.expect(a, protocol.StepInit)
			must.Get(f.MayFetch(f.now, a.Key, protocol.Piece{ID: "sum"}))
		}
	}
	f.run(10)
}

func TestRestoreFromEachMomentOfAnUpgrade(t *testing.T) {
	for seconds, over := 0, false; !over; seconds++ {
		f := newFleet(t, "{control-plane: {count: 3}}", "worker1")
		f.ok(f.refusal(f.request(f.next)))
		f.run(seconds)
		over = !f.View().Status().Rollout.UnderWay()
		proxyBehind := slices.Contains(f.log, "kubeadm cp1") && !slices.Contains(f.log, "addons")
		f.restoreOn("cp1", "cp2", "cp3")

		// Its image lacks the kube-proxy that the cluster runs.
		late := f.boot("worker2", f.roster.Spec().Kubernetes())
		if f.run(3); f.roster.WithKey(late.Key).Committed == proxyBehind {
			t.Fatalf("after %q, kube-proxy is behind: %t, and a machine has joined: %[2]t", f.log, proxyBehind)
		}
		if proxyBehind {
			f.shows("until kiln upgrade has finished it")
			// This one ends well, and must not pass for the whole.
			f.ok(f.refusal(f.request(f.next, "worker1")))
			f.run(10)
		}
		f.log = nil
		f.ok(f.refusal(f.request(f.next)))
		f.run(60)
		if f.wantRollout(protocol.RolloutDone, 5); proxyBehind && !slices.Contains(f.log, "addons") {
			t.Errorf("after a backup at %d s, kube-proxy stays behind: %q", seconds, f.log)
		}
		for _, a := range f.machines {
			f.expect(a, protocol.StepRun)
		}
	}
}
