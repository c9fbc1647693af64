package main

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
)

func TestStatusFitsTheScreenAndKeepsWhatIsWrong(t *testing.T) {
	s := protocol.Status{Cluster: "demo", Health: protocol.HealthRunning}
	for i := range 200 {
		s.Nodes = append(s.Nodes, protocol.NodeStatus{
			Name: fmt.Sprint("worker-", i), Role: "worker", Address: netip.MustParseAddr("192.168.100.200"), Phase: protocol.PhaseReady, Ready: true,
		})
	}
	stuck := &s.Nodes[150]
	stuck.Name, stuck.Ready, stuck.Phase = strings.Repeat("n", 63), false, protocol.PhaseJoining
	stuck.Detail, stuck.Error = "pre\x1b]0;title\aflight", strings.Repeat("and so \x1b[2J", 30)+"on"
	stuck.Problems = []protocol.Problem{{Kind: protocol.ProblemError, Message: "last error: " + stuck.Error}}

	frame := statusFrame(display.Terminal{Width: 80, Height: 24}, s, "")
	text := ansi.Strip(frame)
	for _, want := range []string{"0 of 200 machines ready", "\n  preflight\n", "so on\n", "worker-0 ", "more; kiln status lists all"} {
		if !strings.Contains(text, want) {
			t.Errorf("it lacks %q", want)
		}
	}
	for line := range strings.Lines(text) {
		if ansi.StringWidth(line) > 80 {
			t.Errorf("%q is too wide", line)
		}
	}
	piped := formatStatus(display.Terminal{}, s)
	if strings.Count(text, "\n") != 23 || strings.Contains(frame, "\x1b[2J") || strings.Contains(frame, "\x1b]") || strings.Contains(piped, "\x1b") {
		t.Errorf("got %q", frame)
	}
	t.Log("\n" + text)
}
