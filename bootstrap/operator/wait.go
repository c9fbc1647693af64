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

// namedNodes keeps the list of what is not well short, in a large cluster.
const namedNodes = 10

// AwaitWell returns the first status with which all is well, and rides out a restart of the rendezvous. When
// timeout, unless zero, is over, it returns an error and the last status, if any. It reports what it waits for as Progress.
func (c *Cluster) AwaitWell(ctx context.Context, timeout time.Duration, report Reporter) (last protocol.Status, err error) {
	lacking := []string{"the rendezvous has not answered"}
	show := func(lines []string) { report.send(Progress{Lines: lines}) }
	err = follower{timeout: timeout, every: time.Second, show: show}.follow(ctx, func(ctx context.Context) ([]string, bool, error) {
		status, err := c.Rendezvous.Status(ctx, "")
		if err == nil {
			last, lacking = status, unwell(status)
		} else if ctx.Err() == nil {
			last, lacking = protocol.Status{}, []string{err.Error()}
		}
		return lacking, err == nil && lacking == nil, err
	})
	switch {
	case err != nil && ctx.Err() != nil:
		return last, ctx.Err()
	case errors.Is(err, errTimeout):
		return last, fmt.Errorf("not all is well after %s: %s", timeout, strings.Join(lacking, "; "))
	}
	return last, err
}

// unwell passes over what may last in a sound cluster: machines that are not admitted, and an upgrade that has ended early.
func unwell(s protocol.Status) (lines []string) {
	add := func(wrong bool, format string, args ...any) {
		if wrong {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
	}
	add(s.Health != protocol.HealthRunning, "the cluster's health is %s", s.Health)
	add(len(s.Nodes) < s.Expected, "%d of %d machines have enrolled", len(s.Nodes), s.Expected)
	add(len(s.Addons.Names) > 0 && !s.Addons.Applied && !s.Change.Frozen, "the add-ons are not all applied")
	add(s.Change.Stopped != "", "kiln apply has stopped")
	add(s.Change.Stopped == "" && s.Change.Behind > 0, "kiln apply is under way")
	add(s.Rollout.UnderWay(), "an upgrade is under way")
	nodes := slices.DeleteFunc(slices.Clone(s.Nodes), func(n protocol.NodeStatus) bool { return trouble(n) == "" })
	for _, n := range nodes[:min(len(nodes), namedNodes)] {
		lines = append(lines, n.Name+trouble(n))
	}
	add(len(nodes) > namedNodes, "and %d more machines", len(nodes)-namedNodes)
	return lines
}

// trouble follows the node's name.
func trouble(n protocol.NodeStatus) string {
	switch {
	case n.Removal != "":
		return " is being removed"
	case !n.Ready:
		return " is " + string(n.State())
	case n.Error != "":
		return ": " + n.Error
	case len(n.Advice) > 0:
		return ": " + n.Advice[0]
	case n.Slots.OnTrial:
		return " has yet to keep its new image"
	}
	return ""
}
