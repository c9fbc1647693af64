package formation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/rendezvous/store"
	"github.com/kiln/kiln/test/must"
)

var someChanges = []string{
	"", "logLevel: 1", "etcd: {args: {snapshot-count: 5}}", "dns: {upstreams: [192.0.2.1]}", "scheduler: {args: {v: 3}}",
	"node: {kubelet: {config: {maxPods: 50}}, labels: {a: b}}", "node: {network: {timeServers: [192.0.2.1]}, taints: [a:NoSchedule]}",
}

// TestChangesUnderFaults mixes manifests, failures, power cuts and restarts of the rendezvous.
func TestChangesUnderFaults(t *testing.T) {
	var steps, failures int
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 8))
		f := newCrew(t, 3, 3*random.IntN(2), 1+random.IntN(24))
		last := ""
		for range 300 {
			r := f.all[random.IntN(len(f.all))]
			switch roll := random.IntN(100); {
			case roll < 2:
				last = someChanges[random.IntN(len(someChanges))]
				f.change(last)
			case roll < 4:
				f.restart()
			case roll < 6:
				r.off = true
			case roll < 8:
				r.sick = true
			case roll < 60:
				r.off, r.sick = false, false
			}
			for _, r := range f.all {
				if !r.off && f.roster.WithKey(r.Key).Changing != nil && random.IntN(3) == 0 {
					failure := ""
					if steps++; random.IntN(15) == 0 {
						failure, failures = "it failed", failures+1
					}
					f.end(r, failure)
				}
			}
			if err := f.checkedSecond(); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
		f.wantConvergence(seed, last)
	}
	if steps < 500 || failures < 30 {
		t.Errorf("the schedules had only %d steps and %d failures", steps, failures)
	}
}

// checkedSecond judges the steps that one second hands out.
func (f *crew) checkedSecond() error {
	had, stopped := f.changing(), f.apply.Status().Stopped != ""
	f.now = f.now.Add(2 * time.Second)
	for _, r := range f.all {
		f.beat(r)
	}
	f.Tick(f.now)
	holders := f.changing()
	for _, n := range holders {
		if slices.Contains(had, n) {
			continue
		}
		if stopped {
			return fmt.Errorf("%s has a step after a failure", n.Name)
		}
		for _, other := range f.roster.Infra() {
			r := f.named(other.Name)
			switch {
			case other == n:
			case other.Changing != nil:
				return fmt.Errorf("%s changes beside %s", n.Name, other.Name)
			case n.HoldsKeys() && n.Changing.Shared == nil && !f.named(n.Name).sick && (other.Silent || r.sick && !r.off):
				return fmt.Errorf("%s restarts while %s is down", n.Name, other.Name)
			case !n.HoldsKeys() && !other.Silent && !maps.Equal(other.Parts, f.desired(r).Parts):
				return fmt.Errorf("%s goes before %s", n.Name, other.Name)
			}
		}
		if !n.HoldsKeys() && len(holders) > max((len(f.all)-len(f.roster.Infra()))/10, 1) {
			return fmt.Errorf("%d change at once", len(holders))
		}
	}
	return nil
}

func (f *crew) wantConvergence(seed uint64, last string) {
	for _, r := range f.all {
		r.off, r.sick = false, false
	}
	f.change(last)
	for range 60 {
		holders, _ := f.steps()
		for _, r := range holders {
			f.end(r, "")
		}
	}
	for _, r := range f.all {
		if !maps.Equal(r.parts, f.desired(r).Parts) {
			f.Fatalf("seed %d: %s is left behind: %+v", seed, r.Hostname, f.View().Status().Change)
		}
	}
	if c := f.View().Status().Change; c.Behind > 0 || c.Stopped != "" || !maps.Equal(f.shared, f.roster.Spec().SharedParts()) {
		f.Fatalf("seed %d: it ends as %+v", seed, c)
	}
}

func TestAChangeOfManyMachinesFitsItsWrites(t *testing.T) {
	f := newCrew(t, 1, 0, 600)
	f.seconds(30)
	f.change("node: {kubelet: {config: {maxPods: 50}}, labels: {a: b}}")
	for range 100 {
		must.Get(f.Take())
		f.Tick(f.now)
		if records := len(must.Get(f.Take()).Records); records > store.MaxWrite/2 {
			t.Fatalf("one tick writes %d records", records)
		}
		for _, n := range f.changing() {
			f.end(f.named(n.Name), "")
		}
		f.beat(f.all[0])
	}
	if c := f.View().Status().Change; c.Behind > 0 {
		t.Errorf("it ends as %+v", c)
	}
}
