package formation

import (
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
)

// anew is old with a fresh disk.
func (f *fixture) anew(old admission.Application) admission.Application {
	old.Key = f.machine("", "").Key
	return old
}

func TestARecreatedWorkerReplacesItsDeadPredecessor(t *testing.T) {
	f := start(t, "")
	plane, old := f.form("a")[0], f.joined("worker", "w")
	next := f.anew(old)
	f.fails(f.try(next), protocol.CodeRefused, "once that one has been silent")
	f.pass(2*testLease, plane)
	if len(f.leaving()) != 0 {
		t.Fatal("it is forgotten, though no machine has asked for its name since it died")
	}

	f.fails(f.try(next), protocol.CodeRefused, "once the cluster confirms")
	f.pass(time.Second, plane)
	f.doStep(plane, protocol.RemovalForget, "its kubelet still reports")
	f.fails(f.try(next), protocol.CodeRefused, "once the cluster confirms")
	f.pass(20*time.Second, plane)
	f.fails(f.tryRemove(protocol.RemoveRequest{Name: "w", Cancel: true}), protocol.CodeRefused, "a new machine is taking its place")
	f.doStep(plane, protocol.RemovalForget, "")
	f.fails(f.try(f.machine("worker", "w")), protocol.CodeRefused, "kiln node remove w")

	f.ok(f.try(next))
	f.restart()
	if o, err := f.DesiredState(next.Key); err != nil || o.Machine.Name != "w" || o.Serial == 0 {
		t.Errorf("the successor is %q with the serial %d (%v); the old certificates must not serve", o.Machine.Name, o.Serial, err)
	}
	f.told(old, protocol.CodeEnrolAgain)
	f.fails(f.try(old), protocol.CodeRefused, "is taken")
}

func TestAWorkerThatReturnsKeepsItsName(t *testing.T) {
	f := start(t, "")
	plane, old := f.form("a")[0], f.joined("worker", "w")
	next := f.anew(old)
	f.pass(2*testLease, plane)
	f.fails(f.try(next), protocol.CodeRefused, "once the cluster confirms")
	f.pass(time.Second, plane)
	f.doStep(plane, protocol.RemovalForget, "")
	f.pass(time.Second, plane, old)
	f.pass(2*testLease, plane)
	f.fails(f.try(next), protocol.CodeRefused, "once the cluster confirms")
}

func TestWhoMaySucceed(t *testing.T) {
	elsewhere := func(a *admission.Application, other admission.Application) {
		a.Address, a.Source = other.Address, other.Source
	}
	for name, c := range map[string]struct {
		manifest, role, providerID string
		change                     func(a *admission.Application, other admission.Application)
		may                        bool
	}{
		"from the same address": {role: "worker", may: true},
		"from another":          {role: "worker", change: elsewhere},
		"only stating the same": {role: "worker", change: func(a *admission.Application, other admission.Application) { a.Source = other.Source }},
		"on a cloud":            {role: "worker", providerID: "hcloud://1", change: elsewhere, may: true},
		"a declared name":       {role: "worker", providerID: "hcloud://1", change: elsewhere, manifest: "nodes: {w: {role: worker}}"},
		"with its own credential": {role: "worker", manifest: "nodes: {w: {role: worker}}", may: true, change: func(a *admission.Application, other admission.Application) {
			elsewhere(a, other)
			a.Claim.Node = "w"
		}},
		"claiming a cloud": {role: "worker", change: func(a *admission.Application, other admission.Application) {
			elsewhere(a, other)
			a.ProviderID = "hcloud://1"
		}},
		"in another role": {role: "worker", manifest: "roles: {spot: {runs: [worker]}}", change: func(a *admission.Application, _ admission.Application) { a.Claim.Role = "spot" }},
		"a control plane": {role: "control-plane", providerID: "hcloud://1", manifest: threePlanes},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, c.manifest)
			plane, old := f.form("a")[0], f.machine(c.role, "w")
			old.ProviderID = c.providerID
			if f.ok(f.try(old)); c.role != "worker" {
				f.finish(old, protocol.StepJoin)
			}
			next := f.anew(old)
			if c.change != nil {
				c.change(&next, f.machine("", ""))
			}
			f.pass(2*testLease, plane)
			f.fails(f.try(next), protocol.CodeRefused, map[bool]string{true: "replaces it by itself", false: "kiln node remove w"}[c.may])
		})
	}
}
