package formation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/test/must"
)

// finds compares the health, and all that keeps the cluster from being well.
func (f *fixture) finds(health protocol.Health, unwell ...string) protocol.Status {
	f.Helper()
	s := f.View().Status()
	got := s.Pending
	for _, fault := range s.Faults() {
		got = append(got, fault.String())
	}
	if s.Health != health || fmt.Sprint(got) != fmt.Sprint(unwell) || s.Well != (unwell == nil) {
		f.Errorf("it is %s (well: %t) with %q, want %s with %q", s.Health, s.Well, got, health, unwell)
	}
	return s
}

func (f *crew) complains(name string, problems ...protocol.Problem) {
	r := f.named(name)
	f.say(r.Application, protocol.Report{Phase: protocol.PhaseReady, Serving: strings.HasPrefix(name, "cp"), EtcdReady: name[0] == 'e', Parts: r.parts, Problems: problems})
}

// rollCall has all answer but those named.
func (f *crew) rollCall(absent ...string) {
	f.now = f.now.Add(time.Second)
	f.RollCall().All(f.now, 0)
	for _, r := range f.all {
		if !strings.Contains(fmt.Sprint(absent), r.Hostname) {
			f.ok(f.Hear(f.now, r.Key))
		}
	}
	if f.RollCall().Awaited(f.now, f.now) != (absent != nil) {
		f.Errorf("with %v absent, the wait is wrong", absent)
	}
	f.pass(membership.AnswerTime)
}

func TestOnlyThoseWhoAnswerAreReady(t *testing.T) {
	f := newCrew(t, 3, 0, 1)
	f.rollCall()
	f.finds(protocol.HealthRunning)
	f.rollCall("w01", "cp3")
	if s := f.finds(protocol.HealthRunning, "cp3, w01: it does not answer"); s.Ready != 2 || s.Nodes[3].State() != protocol.NodeUnknown || s.Nodes[3].Silent {
		t.Errorf("%+v", s)
	}
	f.rollCall("cp2", "cp3")
	f.finds(protocol.HealthUnknown, "the cluster depends on machines that have just stopped answering", "cp2, cp3: it does not answer")
	f.rollCall()
	f.finds(protocol.HealthRunning)
}

func TestAPollAloneMakesNobodyReadyAfterARestart(t *testing.T) {
	f := newCrew(t, 1, 0, 1)
	alarm := protocol.Problem{Kind: protocol.ProblemEtcdAlarm, Message: "NOSPACE"}
	f.complains("cp1", alarm)
	f.restart()
	f.rollCall()
	if s := f.View().Status(); s.Health != protocol.HealthUnknown || s.Well || s.Ready != 0 || s.Faults() != nil || s.Nodes[1].State() != protocol.NodeUnknown {
		t.Errorf("%+v", s)
	}
	f.complains("cp1", alarm)
	f.finds(protocol.HealthReadOnly, "not ready yet: w01", "the cluster takes no writes", "cp1: NOSPACE")
	f.seconds(1)
	f.finds(protocol.HealthRunning)
}

func TestALateHeartbeatIsNoticedWithNobodyLooking(t *testing.T) {
	f := newCrew(t, 1, 0, 1)
	f.pass(testLease/4+10*time.Second, f.named("cp1").Application)
	f.finds(protocol.HealthRunning, "w01: it does not answer")
}

func TestALargeClusterIsCalledSeldom(t *testing.T) {
	f := newCrew(t, 1, 0, 500)
	for _, r := range f.all {
		f.ok(f.Hear(f.now, r.Key))
	}
	for _, workerIsCalled := range []bool{false, false, true} {
		f.now = f.now.Add(time.Second)
		if f.RollCall().All(f.now, 0); f.RollCall().Calls(f.named("w01").Key) != workerIsCalled || !f.RollCall().Calls(f.named("cp1").Key) {
			t.Errorf("at %s, a call to a worker is due: %t", f.now, workerIsCalled)
		}
	}
}

func BenchmarkTheLargestCluster(b *testing.B) {
	m := parse("cluster: {network: {pods: 10.0.0.0/9, services: 10.128.0.0/18}}\nroles: {worker: {count: 1}}\n")
	f := &fixture{State: must.Get(New(m, 1, testLease)), now: epoch}
	for i := range 19999 {
		a := f.machine("worker", fmt.Sprint("w", i))
		must.Do(f.try(a))
		must.Do(f.Report(f.now, a.Key, protocol.Report{Phase: protocol.PhaseWaiting, Problems: []protocol.Problem{{Message: "the disk is full"}}}))
	}
	for name, work := range map[string]func(){"status": func() { f.View().Status() }, "roll call": func() { f.RollCall().All(f.now, 0) }, "tick": func() { f.Tick(f.now) }} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				work()
			}
		})
	}
}

func TestRunningMeansThatWritesAreTaken(t *testing.T) {
	const readOnly = "the cluster takes no writes"
	f := newCrew(t, 2, 1, 0)
	refused := protocol.Problem{Kind: protocol.ProblemWrites, Message: "refused"}
	f.complains("cp1", refused)
	f.finds(protocol.HealthRunning, "cp1: refused")
	f.complains("cp2", refused)
	f.finds(protocol.HealthReadOnly, readOnly, "cp1, cp2: refused")
	f.seconds(1)
	f.complains("e1", protocol.Problem{Kind: protocol.ProblemEtcdAlarm, Message: "NOSPACE", Remedy: "defragment " + protocol.ThisNode})
	if s := f.finds(protocol.HealthReadOnly, readOnly, "e1: NOSPACE"); s.Advice != readOnly+": defragment e1" {
		t.Error(s.Advice)
	}
}

func TestAWorkerCannotCallTheClusterReadOnly(t *testing.T) {
	f := newCrew(t, 1, 0, 1)
	f.complains("w01", protocol.Problem{Kind: protocol.ProblemEtcdAlarm, Message: "NOSPACE"})
	f.finds(protocol.HealthRunning, "w01: NOSPACE")
	f.complains("w01", protocol.Problem{Kind: protocol.ProblemRepair, Notice: true, Message: "repaired"})
	f.finds(protocol.HealthRunning)
	f.shows("repaired")
}

func TestNotReadyHasItsOwnTime(t *testing.T) {
	f := newCrew(t, 1, 0, 1)
	since := func(phase protocol.Phase) {
		t.Helper()
		for _, n := range f.View().Status().Nodes {
			if spans := f.View().Timeline(n.Name).Spans; n.Phase != phase || !n.Since.Equal(f.now) || spans[len(spans)-1].Phase != phase {
				t.Errorf("it has been %s since %s: %+v, %v", phase, f.now, n, spans)
			}
		}
	}
	f.seconds(60)
	f.say(f.named("cp1").Application, protocol.Report{Phase: protocol.PhaseReady})
	f.complains("w01", protocol.Problem{Subject: "kubelet.service", Unready: true})
	since(protocol.PhaseNotReady)
	f.seconds(1)
	since(protocol.PhaseReady)
}

func TestASilentNodesLastWordsOutlastARestart(t *testing.T) {
	f := newCrew(t, 1, 0, 1)
	worker, said := f.named("w01"), f.now
	f.say(worker.Application, protocol.Report{
		Phase: protocol.PhaseReady, Parts: worker.parts, Vitals: &protocol.Vitals{Kernel: "6.12"}, Problems: []protocol.Problem{{Message: "full"}},
	})
	f.pass(testLease, f.named("cp1").Application)
	f.finds(protocol.HealthRunning, "w01: it has stopped reporting")
	f.restart()
	if last := must.Get(f.View().Detail("w01")).Last; !last.Time.Equal(said) || last.Vitals.Kernel != "6.12" || last.Problems[0].Message != "full" {
		t.Errorf("%+v", last)
	}
	_, err := f.View().Detail("w02")
	f.fails(err, protocol.CodeInvalid, "no node named")
}
