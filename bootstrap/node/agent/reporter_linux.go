package agent

import (
	"context"
	"errors"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// logPatience is how long a report waits for the log. Much longer, and the machine would count as silent.
const logPatience = 4 * time.Second

var errSlowLog = errors.New("the machine is slow to read its logs; kiln node logs waits longer")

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
		reading, cancel := context.WithTimeoutCause(ctx, logPatience, errSlowLog)
		report.Log = r.logTail(reading)
		cancel()
	}
	report.Time = time.Now()
	return c.Report(ctx, report)
}
