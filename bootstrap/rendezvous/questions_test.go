package rendezvous

import (
	"encoding/base64"
	"testing"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

func TestOnlyTheNodeThatWasAskedAnswers(t *testing.T) {
	t.Parallel()
	s := startSite(t, "cluster: {node: {userData: {cloudInit: {runcmd: [echo Quince9Jelly]}}}}\n", 3)
	w, other := s.enrolled("worker", "w1"), s.enrolled("control-plane", "cp1")
	w.say(protocol.Report{Phase: protocol.PhaseWaiting, Level: protocol.Level})
	got := make(chan protocol.Answer)
	go func() {
		a, _ := client.Care{Client: s.operator()}.Ask(t.Context(), protocol.Question{Node: "w1", Kind: protocol.QuestionState, Public: true})
		got <- a
	}()
	id := w.await(func(o protocol.DesiredState) bool { return len(o.Questions) == 1 }).Questions[0].ID
	must.Do(other.Answer(t.Context(), protocol.Answer{ID: id, Text: "forged"}))
	must.Do(w.Answer(t.Context(), protocol.Answer{ID: id, Text: "\x1b[2J " + base64.StdEncoding.EncodeToString([]byte("Quince9Jelly"))}))
	if a := <-got; a.Text != " [2J [hidden]" {
		t.Errorf("got %q", a.Text)
	}
	w.await(func(o protocol.DesiredState) bool { return len(o.Questions) == 0 })
}

func TestANodeOfTheFirstReleaseSendsItsOneLog(t *testing.T) {
	t.Parallel()
	s := startSite(t, "", 1)
	w, operator := s.enrolled("worker", "w1"), client.Care{Client: s.operator()}
	q := protocol.Question{Node: "w1", Kind: protocol.QuestionLog, Log: protocol.LogQuery{Lines: 100}}
	got := make(chan protocol.Answer)
	go func() {
		a, _ := operator.Ask(t.Context(), q)
		got <- a
	}()
	w.await(func(o protocol.DesiredState) bool { return o.WantLog })
	w.say(protocol.Report{Phase: protocol.PhaseWaiting, Log: "its tail\n"})
	if a := <-got; a.Text != "its tail\n" {
		t.Errorf("got %q", a.Text)
	}
	q.Log.Kernel = true
	_, err := operator.Ask(t.Context(), q)
	wantError(t, err, protocol.CodeRefused, "older Kiln")
}

func TestUserDataShowsInNoLogOrProblem(t *testing.T) {
	t.Parallel()
	s := startSite(t, "cluster: {node: {userData: {cloudInit: {runcmd: [echo Quince9Jelly, [systemctl, start, backup.service]]}}}}\n", 1)
	w := s.enrolled("worker", "w1")
	got := make(chan string)
	go func() {
		a, _ := client.Care{Client: s.operator()}.Ask(t.Context(), protocol.Question{Node: "w1", Kind: protocol.QuestionLog})
		got <- a.Text
	}()
	w.await(func(o protocol.DesiredState) bool { return o.WantLog })
	const said, want = "backup.service says Quince9Jelly", "backup.service says [hidden]"
	w.say(protocol.Report{Phase: protocol.PhaseWaiting, Log: "Quince9Jelly\n", Problems: []protocol.Problem{{Kind: protocol.ProblemUnit, Subject: "backup.service", Message: said}}})
	if log, problem := <-got, must.Get(s.operator().Status(t.Context(), "")).Nodes[0].Problems[0].Message; log != "[hidden]\n" || problem != want {
		t.Errorf("the log has %q, and the status %q", log, problem)
	}
}
