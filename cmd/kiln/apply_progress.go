package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// showChange counts a plan as the result of a dry run, and otherwise as progress.
func showChange(cmd *cobra.Command, dryRun bool, plan protocol.ChangePlan) {
	w := cmd.ErrOrStderr()
	if dryRun {
		w = cmd.OutOrStdout()
	}
	if len(plan.Keys) > 0 {
		fmt.Fprintln(w, "Keys that differ:")
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		for _, k := range plan.Keys {
			fmt.Fprintf(table, "  %s\t%s\n", k.Key, k.Detail)
		}
		_ = table.Flush() // As with the lines around it.
	}
	var steps []string
	for _, step := range plan.Steps {
		steps = append(steps, step.Text)
	}
	if steps != nil {
		showPlan(cmd, dryRun, "The rollout", steps, plan.Notes)
	} else if plan.Notes != nil {
		fmt.Fprintln(w, strings.Join(plan.Notes, "\n"))
	}
	if len(plan.Destroys) > 0 {
		fmt.Fprintf(w, "It deletes:\n  %s\n", strings.Join(plan.Destroys, "\n  "))
	}
}

func (o applyOptions) follow(cmd *cobra.Command, op operator) (last protocol.ChangeStatus, err error) {
	var after string
	f := follower{what: "rollout", timeout: o.timeout, every: 500 * time.Millisecond, show: func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), line) }}
	err = f.follow(cmd.Context(), func(ctx context.Context) ([]string, bool, error) {
		status, err := op.Status(ctx, after)
		if err != nil {
			return nil, false, err
		}
		if last, after = status.Change, status.Revision; last.Stopped != "" {
			return nil, true, errors.New("the rollout stopped at " + last.Stopped + "\n" + mendAdvice)
		}
		return last.Progress, last.Behind == 0 || o.noWait, nil
	})
	return last, err
}

const mendAdvice = "Mend the manifest, or put the old one back, and run kiln apply again."

func writeChange(w io.Writer, c protocol.ChangeStatus) {
	if c.Stopped != "" {
		fmt.Fprintf(w, "  kiln apply stopped at %s\n  %s\n", c.Stopped, mendAdvice)
	} else if c.Behind > 0 {
		fmt.Fprintf(w, "  kiln apply is under way, with %d to go\n", c.Behind)
	}
	for _, line := range c.Progress {
		fmt.Fprintf(w, "    %s\n", line)
	}
	if len(c.Away) > 0 {
		fmt.Fprintf(w, "  behind the manifest, and changed when back: %s\n", strings.Join(c.Away, ", "))
	}
}
