package rendezvous

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/operator/support"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

// The operator's machine knows no secret here, and a program has put one into its last error.
func TestSupportHidesWhatOnlyTheRendezvousKnows(t *testing.T) {
	t.Parallel()
	s := startSite(t, "cluster: {node: {userData: {cloudInit: {runcmd: [echo Quince9Jelly]}}}}\n", 1)
	w, hung := s.enrolled("worker", "w1"), s.enrolled("control-plane", "cp1")
	report := protocol.Report{Phase: protocol.PhaseWaiting, Level: protocol.Level, Error: "it choked on Quince9Jelly"}
	w.say(report)
	hung.say(report)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		for o := (protocol.DesiredState{}); ctx.Err() == nil; o, _ = w.Poll(ctx, o.Revision) {
			for _, q := range o.Questions {
				_ = w.Answer(ctx, protocol.Answer{ID: q.ID, Text: "a line with Quince9Jelly\n"})
			}
		}
	}()
	var archive bytes.Buffer
	summary := must.Get(support.Write(ctx, &archive, s.operator(), support.Options{Timeout: 3 * time.Second, Progress: func(int, int) {}}))
	text := string(must.Get(io.ReadAll(must.Get(gzip.NewReader(&archive)))))
	if strings.Contains(text, "Quince9Jelly") || !strings.Contains(text, "it choked on [hidden]") || !strings.Contains(text, "a line with [hidden]") {
		t.Errorf("the archive has %s", strings.ReplaceAll(text, "\x00", ""))
	}
	if m := summary.Missing; len(m) == 0 || m[0].Node != "cp1" || !strings.Contains(m[0].Why, "time limit") {
		t.Errorf("the summary is %+v", summary)
	}
}
