package rendezvous

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

// keepPolling is all that a node of any release does for a roll call.
func (m *machine) keepPolling(t *testing.T) {
	go func() {
		for o := (protocol.DesiredState{}); t.Context().Err() == nil; {
			var err error
			if o, err = m.Poll(t.Context(), o.Revision); err != nil {
				time.Sleep(100 * time.Millisecond)
			}
		}
	}()
}

func TestARollCallFindsAMachineThatHasJustGone(t *testing.T) {
	t.Parallel()
	s := startSite(t, "roles: {worker: {count: 1}}\n", 1)
	s.found().keepPolling(t)
	s.enrolled("worker", "w1").awaitStep(protocol.StepJoin)
	s.pass(time.Second)
	got := must.Get(s.operator().StatusNow(t.Context()))
	if got.Nodes[0].Silence != (protocol.Silence{}) || got.Nodes[1].State() != protocol.NodeUnknown || got.Well {
		t.Errorf("%+v", got.Nodes)
	}
}

func TestWhatANodeSaysOfItselfIsCleanedAndBounded(t *testing.T) {
	t.Parallel()
	s := startSite(t, "", 1)
	w := s.enrolled("worker", "w1")
	w.keepPolling(t)
	const dirty = "abcdef.0123456789abcdef\x1b[2J"
	report := protocol.Report{Phase: protocol.PhaseWaiting, Vitals: &protocol.Vitals{Kernel: "abcdef.0123456789abcdef", Clock: dirty}}
	for i := range 100 {
		report.Problems = append(report.Problems, protocol.Problem{Kind: protocol.ProblemKind(fmt.Sprint(i, " ", dirty)), Message: dirty + strings.Repeat("x", 2000), Remedy: dirty})
		report.Vitals.Units = append(report.Vitals.Units, protocol.Unit{Name: dirty, State: dirty})
		report.Vitals.Disks = append(report.Vitals.Disks, protocol.Disk{Path: dirty, Source: dirty, Type: dirty})
	}
	w.say(report)
	last := must.Get(client.Care{Client: s.operator()}.Show(t.Context(), "w1")).Last
	text := fmt.Sprint(last.Problems, *last.Vitals)
	if len(last.Problems) != protocol.MaxProblems || len(last.Vitals.Units) != protocol.MaxUnits || len(text) > 48<<10 || strings.Contains(text, "0123456789") || strings.Contains(text, "\x1b") {
		t.Errorf("%d bytes: %.300q", len(text), text)
	}
}

func TestAProgramsLastErrorShowsNoSecret(t *testing.T) {
	t.Parallel()
	s := planSite(t, "cluster: {registries: {registry.example: {username: robin, password: {file: password}}}}\n", 1)
	s.manifest.Secrets = manifests.SecretValues{"file:password": []byte("Quince9Jelly\n")}
	s.start()
	w := s.enrolled("worker", "w1")
	const said = "it choked on Quince9Jelly at https://pat:Plum7Jam@proxy.example"
	w.say(protocol.Report{
		Phase: protocol.PhaseWaiting, Error: said, Booted: protocol.Booted{Slots: protocol.Slots{Failure: said}},
		Problems: []protocol.Problem{{Kind: protocol.ProblemCrash, Message: said}},
	})
	n := must.Get(s.operator().Status(t.Context(), "")).Nodes[0]
	for _, got := range []string{n.Error, n.Slots.Failure, n.Problems[0].Message} {
		if got != "it choked on [hidden] at https://pat:[hidden]@proxy.example" {
			t.Errorf("the status has %q", got)
		}
	}
}
