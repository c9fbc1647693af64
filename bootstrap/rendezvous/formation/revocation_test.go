package formation

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/test/must"
)

func (f *fixture) revocations(plane admission.Application) protocol.Revocations {
	return *f.expect(plane, protocol.StepRun).Revocations
}

func (f *fixture) runs(a admission.Application, level int, r protocol.RevocationReport) {
	f.say(a, protocol.Report{Phase: protocol.PhaseReady, Serving: true, BootID: "boot", Level: level, Revocations: r})
}

func (f *fixture) leap(d time.Duration, alive ...admission.Application) {
	f.now = f.now.Add(d)
	f.pass(time.Second, alive...)
}

func TestARevocationLastsUntilItsCertificatesHaveExpired(t *testing.T) {
	f := start(t, "")
	plane := f.form("cp1")[0]
	f.runs(plane, 0, protocol.RevocationReport{})
	f.finish(f.enrolled("worker", "w1"), protocol.StepJoin)
	f.ok(f.Revoke(f.now, protocol.NodeRequest{Name: "w1"}))
	if tasks := f.doTasks(plane); len(tasks) != 1 || !tasks[0].Evict || !slices.Equal(f.View().Enforcement().Old, []string{"cp1"}) {
		t.Fatalf("the tasks are %+v, and the enforcement %+v", tasks, f.View().Enforcement())
	}
	f.shows("too old to refuse")

	// An old control plane renews the revoked certificates, and gives the replacement none with a serial.
	next := f.enrolled("worker", "w1")
	f.leap(0, plane)
	f.finish(next, protocol.StepJoin)
	for range 3 {
		f.leap(300*24*time.Hour, plane)
	}
	f.restart()
	f.runs(plane, protocol.Level, protocol.RevocationReport{})
	f.leap(0, plane)
	list := f.revocations(plane)
	if len(list.List) != 1 || !list.Spares(list.List[0]) || list.Partial || f.expect(next, protocol.StepRun).Serial != list.List[0].Serial {
		t.Fatalf("got %+v", list)
	}
	f.runs(next, protocol.Level, protocol.RevocationReport{Serial: list.List[0].Serial})
	f.leap(0, plane)
	if list = f.revocations(plane); list.Spared != nil || f.View().Enforcement().Pending == nil {
		t.Fatalf("got %+v", list)
	}
	f.runs(plane, protocol.Level, protocol.RevocationReport{Enforced: list.Revision})
	if f.leap(365*24*time.Hour, plane); f.View().Enforcement().Done == nil {
		t.Fatalf("it has ended early: %+v", f.revocations(plane))
	}
	if f.leap(32*24*time.Hour, plane); f.revocations(plane).List != nil {
		t.Fatalf("it stays: %+v", f.revocations(plane))
	}
}

func TestARevokedNodeIsMarkedAgainOnceItsKubeletIsRefused(t *testing.T) {
	f := start(t, "roles: {control-plane: {count: 3}}")
	planes := f.form("cp1", "cp2", "cp3")
	confirm := func(plane admission.Application) {
		f.runs(plane, protocol.Level, protocol.RevocationReport{Enforced: f.revocations(plane).Revision})
	}
	wantEvicted := func(when string, want ...string) {
		t.Helper()
		f.leap(0, planes...)
		var got []string
		for _, plane := range planes {
			for _, task := range f.doTasks(plane) {
				if task.Evict {
					got = append(got, task.Admission.Name)
				}
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s, %q are evicted, want %q", when, got, want)
		}
	}
	for _, plane := range planes {
		confirm(plane)
	}
	for _, name := range []string{"w1", "w2"} {
		f.finish(f.enrolled("worker", name), protocol.StepJoin)
	}
	for _, name := range []string{"w1", "w2"} {
		f.ok(f.Revoke(f.now, protocol.NodeRequest{Name: name}))
	}
	wantEvicted("at once", "w1", "w2")
	wantEvicted("before any API server refuses them")
	confirm(planes[0])
	confirm(planes[1])
	wantEvicted("when two do", "w1", "w2")
	f.enrolled("worker", "w2")
	confirm(planes[2])
	wantEvicted("when all do, and one name has a new machine", "w1")
	wantEvicted("after that")
}

func TestARevokedMachineCanBeRemoved(t *testing.T) {
	f := start(t, "roles: {control-plane: {count: 3}}")
	planes := f.form("cp1", "cp2", "cp3")
	f.ok(f.Revoke(f.now, protocol.NodeRequest{Name: "cp3"}))
	f.restart()
	f.runs(planes[0], protocol.Level, protocol.RevocationReport{})
	request := protocol.RemoveRequest{Name: "cp3"}
	if plan := must.Get(f.Remove(f.now, request)); plan.Done || !slices.Equal(f.View().Enforcement().Revoked, []string{"cp3"}) {
		t.Fatalf("got %+v", plan)
	}
	for _, step := range []protocol.RemovalStep{protocol.RemovalEtcd, protocol.RemovalDelete} {
		asked := f.expect(planes[0], protocol.StepRun).Removals
		if len(asked) != 1 || asked[0].Step != step || step == protocol.RemovalEtcd && asked[0].Address != planes[2].Address {
			t.Fatalf("got %+v, want %s", asked, step)
		}
		f.ok(f.Removed(f.now, planes[0].Key, protocol.RemovalReport{ID: asked[0].ID, Name: "cp3"}))
	}
	f.fails(f.Hear(f.now, planes[2].Key), protocol.CodeWipe, "removed")
	if plan := must.Get(f.Remove(f.now, request)); !plan.Done || f.View().Enforcement().Revoked != nil {
		t.Fatalf("got %+v", plan)
	}
}

func TestKubeconfigsAreListedAndSurviveARestore(t *testing.T) {
	f := start(t, "")
	f.form("cp1")
	alice := protocol.Person{User: "alice", Access: protocol.AccessView}
	for _, p := range []protocol.Person{
		{User: "system:node:w1", Access: protocol.AccessView}, {User: "kiln:owner", Access: protocol.AccessView}, {User: "kubernetes-admin", Access: protocol.AccessNone},
		{User: "a", Access: protocol.AccessView, Groups: []string{"system:masters"}}, {User: "a", Access: protocol.AccessView, Groups: []string{protocol.SerialGroup(1 << 60)}},
		{User: "a\"b", Access: protocol.AccessView}, {User: "a", Access: "root"}, {Groups: []string{"system:masters"}},
	} {
		_, err := f.Revocations().Issue(f.now, "owner", p, time.Hour)
		f.fails(err, protocol.CodeInvalid, "")
	}
	must.Get(f.Revocations().Issue(f.now, "owner", alice, time.Hour))
	f.fails(f.Revocations().User(f.now, protocol.UserRequest{User: "alic"}), protocol.CodeInvalid, "no kubeconfig")
	f.ok(f.Revocations().User(f.now, protocol.UserRequest{User: "alice"}))
	must.Get(f.Revocations().Issue(f.now, "owner", alice, 2*time.Hour))
	f.restart()
	f.State = must.Get(Load(f.now, must.Get(Restore(f.now, f.store, &protocol.Restore{}, 1)).Records, testLease))
	if all := f.Revocations().Kubeconfigs(f.now); len(all) != 2 || !all[0].Revoked || all[1].Revoked {
		t.Fatalf("got %+v", all)
	}
	if f.leap(time.Hour); len(f.Revocations().Kubeconfigs(epoch)) != 1 {
		t.Fatal("an expired one is kept")
	}
}

func TestNoMachineTakesAnothersAddress(t *testing.T) {
	f := start(t, `image: {layers: [lb]}
cluster: {endpoint: {mode: lb, publicName: 198.19.0.9}}
roles: {control-plane: {count: 3}, edge: {runs: [lb, worker], count: 1}}`)
	plane := f.form("cp1")[0]
	w1, w2 := f.enrolled("worker", "w1"), f.enrolled("worker", "w2")
	claim := func(role, name string, address, source netip.Addr) error {
		a := f.machine(role, name)
		a.Address, a.Source = address, source
		return f.try(a)
	}
	nat, free := netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("198.18.0.200")
	f.fails(claim("worker", "w3", w1.Address, w1.Address), refused, "belongs to w1")
	f.fails(claim("control-plane", "cp2", w1.Address, w1.Address), refused, "belongs to w1")
	f.fails(claim("edge", "e1", netip.MustParseAddr("198.19.0.9"), nat), refused, "the API server goes by")

	// Beside a control plane that is seen directly, a free address needs proof too.
	f.say(plane, protocol.Report{Source: plane.Address, Serving: true})
	f.fails(claim("worker", "w3", free, nat), protocol.CodePending, "not the one that it calls from")
	f.ok(claim("worker", "far", netip.MustParseAddr("198.19.7.7"), nat))
	for _, address := range []netip.Addr{free, w1.Address} {
		if f.say(w2, protocol.Report{Address: address, Source: w2.Source}); f.roster.Named("w2").Address != w2.Address {
			t.Fatalf("w2 has moved to %s", address)
		}
	}

	// Two workers may swap their leases, and a new one get that of one that is gone.
	for range 2 {
		f.say(w1, protocol.Report{Address: w2.Address, Source: w2.Address})
		f.say(w2, protocol.Report{Address: w1.Address, Source: w1.Address})
	}
	if f.roster.Named("w1").Address != w2.Address || f.roster.Named("w2").Address != w1.Address {
		t.Fatal("they have not swapped")
	}
	f.leap(time.Minute)
	f.say(plane, protocol.Report{Source: nat, Serving: true})
	f.fails(claim("worker", "w4", w1.Address, nat), protocol.CodePending, "is that of w2, which is silent")
	f.fails(claim("control-plane", "cp2", w1.Address, w1.Address), protocol.CodePending, "is that of w2")
	f.ok(claim("worker", "w5", w2.Address, w2.Address))
	must.Get(f.Approve(f.now, protocol.NodeRequest{Name: "w6"}))
	f.ok(claim("worker", "w6", w1.Address, nat))
}

func TestAControlPlanesPlaceClosesAfterAnHour(t *testing.T) {
	f := start(t, "roles: {control-plane: {count: 3}}")
	f.leap(24 * time.Hour)
	plane := f.form("cp1")[0]
	f.leap(0, plane)
	f.leap(59*time.Minute, plane)
	second := f.enrolled("control-plane", "cp2")
	f.leap(time.Minute, plane, second)
	f.restart()
	late := f.machine("control-plane", "cp3")
	f.fails(f.try(late), protocol.CodePending, "free for over an hour")
	f.enrolled("worker", "w1")
	must.Get(f.Approve(f.now, protocol.NodeRequest{Name: "cp3"}))
	f.ok(f.try(late))
	f.ok(f.Apply(f.now, parse("roles: {control-plane: {count: 5}}")))
	f.leap(0)
	f.enrolled("control-plane", "cp4")
}
