package formation

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/store"
	"github.com/kiln/kiln/test/must"
)

func TestAPollDoesNotFreshenReadiness(t *testing.T) {
	f := start(t, "")
	plane, reported := f.form("cp1")[0], f.now
	f.pass(5*time.Second, plane)
	if n := f.View().Status().Nodes[0]; !n.Ready || !n.Seen.Equal(reported) {
		t.Errorf("it last said that it was ready at %s: %+v", reported, n)
	}
}

func TestTheHeadlineOfALoneControlPlane(t *testing.T) {
	f := start(t, "")
	plane := f.enrolled("control-plane", "cp1")
	is := func(health protocol.Health, ready int, text string) {
		t.Helper()
		if s := f.View().Status(); s.Health != health || s.Ready != ready || strings.Contains(strings.Join(s.Nodes[0].Advice, ""), "node remove") {
			t.Errorf("want %s with %d ready: %+v", health, ready, s)
		}
		f.shows(text)
	}
	f.ok(f.Commit(f.now, plane.Key, f.expect(plane, protocol.StepInit).Fence))
	f.say(plane, protocol.Report{Phase: protocol.PhaseStarting})
	is(protocol.HealthForming, 0, "waiting for the API server of cp1")
	f.say(plane, protocol.Report{Phase: protocol.PhaseReady, Serving: true})
	f.doTasks(plane)
	is(protocol.HealthRunning, 1, "")
	f.say(plane, protocol.Report{Phase: protocol.PhaseReady})
	is(protocol.HealthDown, 0, "its API server is not ready")
	f.say(plane, protocol.Report{Phase: protocol.PhaseStarting})
	is(protocol.HealthDown, 0, "no API server is ready")
	f.pass(2 * testLease)
	is(protocol.HealthQuorumLost, 0, "etcd's only member is gone or silent")
}

func TestSilenceOfAllFitsItsWritesAndOutlastsRestarts(t *testing.T) {
	f := newCrew(t, 1, 0, 300)
	f.seconds(30)
	f.restart()
	started := f.now
	for range 2 * testLease / time.Second {
		f.pass(time.Second)
		records := must.Get(f.Take()).Records
		if maps.Copy(f.store, records); len(records) > store.MaxWrite/2 {
			t.Fatalf("one tick writes %d records", len(records))
		}
	}
	f.restart()
	for _, n := range f.View().Status().Nodes {
		if !n.Silent || n.Ready || n.Serving || !n.Silence.Since.Equal(started) || !n.Silence.Longer {
			t.Fatalf("it was last heard before %s: %+v", started, n)
		}
	}
	f.beat(f.all[0])
	f.restart()
	if s := f.View().Status(); s.Health != protocol.HealthUnknown || s.Nodes[0].State() != protocol.NodeUnknown {
		t.Errorf("the control plane had come back: %s, %+v", s.Health, s.Nodes[0])
	}
}

func TestAReportRefutesOnlyTheOutage(t *testing.T) {
	const outage = "reaching the rendezvous: calling the rendezvous at https://a:1: the rendezvous has no leader at the moment; if that lasts, check; at https://b:1: dial tcp: refused"
	f := start(t, "")
	plane := f.form("cp1")[0]
	for said, want := range map[string]string{
		outage: "",
		"joining: no route; try again; " + outage + "; setting the clock: denied": "joining: no route; try again; setting the clock: denied",
		"reaching the rendezvous: writing node.json: no space left":               "reaching the rendezvous: writing node.json: no space left",
	} {
		f.say(plane, protocol.Report{Phase: protocol.PhaseReady, Error: said})
		if got := f.View().Status().Nodes[0].Error; got != want {
			t.Errorf("%q shows as %q", said, got)
		}
	}
}

func TestCallersOfAnotherCAAreFewAndForgotten(t *testing.T) {
	f := start(t, "")
	for range 1000 {
		f.RefusedBy(f.now, f.machine("worker", "").Address)
	}
	f.shows("198.18.0.5 and 251 more")
	if f.pass(3 * time.Minute); f.View().Status().Problems != nil {
		t.Error("they are still shown")
	}
}
