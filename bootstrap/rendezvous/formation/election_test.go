package formation

import (
	"net/netip"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/test/must"
)

func TestOnlyItsFenceRenewsALease(t *testing.T) {
	f := start(t, threePlanes)
	first, second := f.enrolled("control-plane", "cp1"), f.enrolled("control-plane", "cp2")
	fence := f.expect(first, protocol.StepInit).Fence
	for range 4 {
		f.pass(testLease-time.Second, first, second)
		f.say(first, protocol.Report{Fence: fence})
		f.expect(first, protocol.StepInit)
	}
	f.pass(testLease, first, second)
	f.expect(first, protocol.StepWait)
	f.expect(second, protocol.StepInit)
}

func TestAnEndlessLeaseEndsOnlyIfAnotherWaits(t *testing.T) {
	f := start(t, threePlanes)
	first := f.enrolled("control-plane", "cp1")
	fence := f.expect(first, protocol.StepInit).Fence
	for range 4 * 10 {
		f.pass(testLease / 2)
		f.say(first, protocol.Report{Fence: fence})
	}
	if got := f.expect(first, protocol.StepInit).Fence; got != fence {
		t.Fatalf("its fence went from %d to %d", fence, got)
	}
	f.expect(f.enrolled("control-plane", "cp2"), protocol.StepInit)
}

func TestAJoinerThatLosesItsLeaseGetsAnother(t *testing.T) {
	f := start(t, threePlanes)
	founder := f.form("cp1")[0]
	second, third := f.enrolled("control-plane", "cp2"), f.enrolled("control-plane", "cp3")
	f.expect(second, protocol.StepJoin)
	f.expect(third, protocol.StepWait)
	// It went with etcd's second vote, so the API is down.
	f.say(founder, protocol.Report{Phase: protocol.PhaseNotReady})
	f.pass(2*testLease, founder, third)
	f.expect(third, protocol.StepWait)
	f.shows("cp2 went silent while joining")
	f.ok(f.Hear(f.now, second.Key))
	f.finish(second, protocol.StepJoin)
	f.expect(third, protocol.StepJoin)
}

func TestLostQuorumNeverLeadsToAnInit(t *testing.T) {
	f := start(t, threePlanes)
	survivor := f.form("cp1", "cp2", "cp3")[0]
	f.say(survivor, protocol.Report{Phase: protocol.PhaseNotReady})
	f.pass(testLease, survivor)
	f.shows("a restore is needed")
	f.ok(f.Revoke(f.now, named("cp2")))
	f.ok(f.Revoke(f.now, named("cp3")))
	f.shows("only 1 of etcd's 3 members")
	f.ok(f.Revoke(f.now, named("cp1")))
	f.restart()
	must.Get(f.Approve(f.now, named("cp4")))
	fresh := f.enrolled("control-plane", "cp4")
	f.pass(20*testLease, fresh)
	if o := f.expect(fresh, protocol.StepWait); f.View().Status().Health != protocol.HealthQuorumLost || must.Get(f.Entitlement(f.now, fresh.Key)).Authorities {
		t.Fatalf("desired state %+v, status %+v", o, f.View().Status())
	}
}

func TestSeparateEtcdAndBalancers(t *testing.T) {
	f := start(t, "image: {layers: [lb]}\ncluster: {endpoint: {mode: lb}}\nroles: {control-plane: {count: 2}, etcd: {count: 3}, lb: {count: 1}}")
	plane, lb := f.enrolled("control-plane", "cp1"), f.enrolled("lb", "lb1")
	f.expect(lb, protocol.StepRun)
	members := []admission.Application{f.enrolled("etcd", "e1"), f.enrolled("etcd", "e2")}
	if o := f.expect(members[0], protocol.StepWait); len(o.Etcd) != 0 || must.Get(f.Entitlement(f.now, members[0].Key)).Etcd {
		t.Fatalf("a member may start before all are known: %+v", o)
	}
	members = append(members, f.enrolled("etcd", "e3"))
	for _, m := range members {
		f.expect(plane, protocol.StepWait)
		if o, may := f.expect(m, protocol.StepRun), must.Get(f.Entitlement(f.now, m.Key)); len(o.Etcd) != 3 || !may.Etcd || may.Authorities {
			t.Fatalf("desired state %+v, entitlement %+v", o, may)
		}
		f.say(m, protocol.Report{EtcdReady: true})
	}
	f.finish(plane, protocol.StepInit)
	if o := f.expect(lb, protocol.StepRun); len(o.ControlPlanes) != 1 || len(o.Balancers) != 1 || must.Get(f.View().APIServer()) != "https://"+lb.Address.String()+":6443" {
		t.Fatalf("desired state %+v, API at %s", o, must.Get(f.View().APIServer()))
	}
	f.pass(2 * testLease)
	f.fails(f.try(f.machine("etcd", "e4")), refused, "every place")
}

func TestEtcdOnExactlyTheControlPlanesIsStacked(t *testing.T) {
	f := start(t, "roles: {control-plane: {count: 3, runs: [control-plane, etcd]}}")
	if o := f.expect(f.enrolled("control-plane", "cp1"), protocol.StepInit); o.Etcd != nil {
		t.Fatalf("desired state %+v", o)
	}
}

func TestTokens(t *testing.T) {
	f := start(t, "")
	founder, worker := f.form("cp1")[0], f.enrolled("worker", "w1")
	f.say(worker, protocol.Report{Attempt: 1})
	late := f.results(f.expect(founder, protocol.StepRun).Tasks)
	f.say(worker, protocol.Report{Attempt: 2})
	f.ok(f.Settle(f.now, founder.Key, late))
	f.fails(f.Settle(f.now, worker.Key, f.results(f.expect(founder, protocol.StepRun).Tasks)), refused, "not a control plane")
	if token := f.expect(worker, protocol.StepJoin).Token; token != nil {
		t.Fatalf("got %+v, from a late result or the worker's own", token)
	}
	f.doTasks(founder)
	f.say(worker, protocol.Report{Attempt: 1})
	f.restart()
	first := *f.expect(worker, protocol.StepJoin).Token

	f.pass(9*time.Minute, founder, worker)
	f.doTasks(founder)
	if second := f.expect(worker, protocol.StepJoin).Token; first.Attempt != 2 || second.Attempt != 2 || second.Value == first.Value {
		t.Fatalf("%+v was followed by %+v", first, second)
	}
	f.pass(9*time.Minute, founder)
	if c := f.doTasks(founder); len(c) != 1 || c[0].Attempt != 0 {
		t.Fatalf("for a silent node: %+v", c)
	}
	f.ok(f.Settle(f.now, founder.Key, late))
	if c := f.doTasks(founder); len(c) != 1 || c[0].Attempt != 0 {
		t.Fatalf("after a late mint: %+v", c)
	}
}

func TestTasksLeaveAControlPlaneThatDoesNotDoThem(t *testing.T) {
	f := start(t, threePlanes)
	planes := f.form("cp1", "cp2")
	f.say(f.enrolled("worker", "w1"), protocol.Report{Attempt: 1})
	count := func() [2]int {
		return [2]int{len(f.expect(planes[0], protocol.StepRun).Tasks), len(f.expect(planes[1], protocol.StepRun).Tasks)}
	}
	before := count()
	f.pass(testLease/2+time.Second, planes...)
	stalled := count()
	f.say(planes[1], protocol.Report{Phase: protocol.PhaseNotReady})
	if down := count(); before != [2]int{1, 0} || stalled != [2]int{0, 1} || down != before {
		t.Fatalf("tasks were at %v, then %v, then %v", before, stalled, down)
	}
}

func TestStatusNamesTheCause(t *testing.T) {
	f := start(t, "")
	plane, worker := f.form("cp1")[0], f.enrolled("worker", "w1")
	f.say(worker, protocol.Report{Phase: protocol.PhaseJoining, Error: "x509: not yet valid", Time: f.now.Add(-time.Hour)})
	f.shows("its clock is 1h0m0s behind")
	f.shows("x509: not yet valid")
	f.pass(5*time.Second, plane)
	f.say(worker, protocol.Report{Phase: protocol.PhaseJoining, Detail: "preflight", Time: f.now})
	if got := f.View().Status().Nodes[1]; !got.Since.Equal(epoch) || got.Advice != nil || got.Detail != "preflight" {
		t.Fatalf("status %+v", got)
	}

	f.say(plane, protocol.Report{Phase: protocol.PhaseReady, Serving: true, Address: netip.MustParseAddr("192.0.2.99")})
	f.shows("its address changed from 198.18.0.1 to 192.0.2.99")
	if got := f.expect(worker, protocol.StepJoin).ControlPlanes[0].Address; got != plane.Address {
		t.Fatalf("the control plane moved to %s", got)
	}

	old := f.machine("worker", "old")
	old.Kubernetes = "1.36.3"
	f.ok(f.try(old))
	f.expect(old, protocol.StepWait)
	f.shows(`its image has Kubernetes "1.36.3"`)
	f.fails(f.Commit(f.now, old.Key, 0), refused, "not told to join")
	f.pass(2*testLease, plane)
	f.shows("it has stopped reporting")
}

func TestAWorkerThatMovesIsAdmittedAtItsNewAddress(t *testing.T) {
	f := start(t, "")
	plane, worker := f.form("cp1")[0], f.enrolled("worker", "w1")
	f.ok(f.Commit(f.now, worker.Key, 0))
	f.doTasks(plane)
	moved := netip.MustParseAddr("192.0.2.99")
	f.say(worker, protocol.Report{Address: moved})
	if c := f.doTasks(plane); len(c) != 1 || c[0].Admission.Address != moved || f.expect(worker, protocol.StepRun).Machine.IP != moved {
		t.Fatalf("tasks %+v", c)
	}
}

func TestAWorkersEventsTouchNoOtherWorker(t *testing.T) {
	f := start(t, "")
	plane := f.form("cp1")[0]
	for range 1000 {
		f.enrolled("worker", "localhost")
	}
	must.Get(f.Take())
	worker := f.enrolled("worker", "last")
	f.say(worker, protocol.Report{Phase: protocol.PhaseJoining, Attempt: 1})
	f.doTasks(plane)
	f.ok(f.Commit(f.now, worker.Key, 0))
	changes := must.Get(f.Take())
	for _, key := range changes.Wake {
		if key != worker.Key && key != plane.Key {
			t.Fatalf("%s was woken", f.roster.WithKey(key).Name)
		}
	}
	f.say(worker, protocol.Report{Phase: protocol.PhaseJoining})
	if beat := must.Get(f.Take()); changes.WakeAll || len(changes.Records) != 3 || len(beat.Records) != 0 {
		t.Fatalf("a join made %+v, and a heartbeat %+v", changes, beat)
	}
}
