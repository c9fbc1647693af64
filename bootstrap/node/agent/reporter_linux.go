package agent

import (
	"context"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// reporter delivers the node's report. It does not show its failures: the poller shows
// the same ones, and a report of a failed report would be a change to report.
type reporter struct {
	link    *link
	report  control.Input[protocol.Report]
	desired desiredInput

	logTail func(context.Context) string
}

func (r reporter) Run(ctx context.Context) {
	control.Repeat(ctx, func() (time.Duration, error) {
		o := r.desired.Get()
		return time.Duration(max(o.Heartbeat, 1)) * time.Second, r.send(ctx, o)
	}, r.report, r.desired)
}

func (r reporter) send(ctx context.Context, o protocol.DesiredState) error {
	c, err := r.link.client()
	if err != nil {
		return err
	}
	report := r.report.Get()
	if report.Phase == protocol.PhasePreparing && report.Error == "" {
		// A slow disk may take longer over the images than a lease lasts.
		report.Fence = o.Fence
	}
	if o.WantLog {
		report.Log = r.logTail(ctx)
	}
	report.Time = time.Now()
	return c.Report(ctx, report)
}

func logTail(ctx context.Context) string {
	args := []string{"journalctl", "--boot", "--lines", "500", "--no-pager", "--no-hostname", "--output", "short-iso"}
	for _, unit := range []string{"kiln-boot", "kubelet", "containerd", "etcd", "haproxy", "keepalived"} {
		args = append(args, "--unit", unit)
	}
	out, err := host.Command{Args: args}.Output(ctx)
	if err != nil {
		return err.Error()
	}
	text := strings.ToValidUTF8(control.Redact(string(out)), "?")
	if len(text) > protocol.MaxLog {
		_, text, _ = strings.Cut(text[len(text)-protocol.MaxLog:], "\n")
	}
	return text
}
