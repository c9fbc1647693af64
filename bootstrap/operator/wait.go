package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// namedFaults keeps the list of what is not well short, in a large cluster.
const namedFaults = 10

// AwaitWell returns the first status with which all is well, and rides out a restart of the rendezvous. When
// timeout, unless zero, is over, it returns an error and the last status, if any. It reports what it waits for as Progress.
func (c *Cluster) AwaitWell(ctx context.Context, timeout time.Duration, report Reporter) (last protocol.Status, err error) {
	lacking := []string{"the rendezvous has not answered"}
	show := func(lines []string) { report.send(Progress{Lines: lines}) }
	err = follower{timeout: timeout, every: time.Second, show: show}.follow(ctx, func(ctx context.Context) ([]string, bool, error) {
		status, err := c.Rendezvous.Status(ctx, "")
		if status.Well {
			// Until the roll call confirms it, a timeout must not print that all is well.
			last, lacking = protocol.Status{}, []string{"not every machine has answered"}
			status, err = c.Rendezvous.StatusNow(ctx)
		}
		if err == nil {
			last, lacking = status, unwell(status)
		} else if ctx.Err() == nil {
			last, lacking = protocol.Status{}, []string{err.Error()}
		}
		return lacking, status.Well, err
	})
	switch {
	case err != nil && ctx.Err() != nil:
		return last, ctx.Err()
	case errors.Is(err, errTimeout):
		return last, fmt.Errorf("not all is well after %s: %s", timeout, strings.Join(lacking, "; "))
	}
	return last, err
}

// unwell lists why a status is not well.
func unwell(s protocol.Status) []string {
	lines, faults := slices.Clone(s.Pending), s.Faults()
	for _, f := range faults[:min(len(faults), namedFaults)] {
		lines = append(lines, f.String())
	}
	if len(faults) > namedFaults {
		lines = append(lines, fmt.Sprintf("and %d more problems", len(faults)-namedFaults))
	}
	return lines
}
