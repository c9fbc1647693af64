package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/operator"
	"github.com/kiln/kiln/bootstrap/protocol"
)

func showChange(cmd *cobra.Command, dryRun bool, plan protocol.ChangePlan) {
	w := planOutput(cmd, dryRun)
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

func writeChange(w io.Writer, c protocol.ChangeStatus) {
	if c.Stopped != "" {
		fmt.Fprintf(w, "  kiln apply stopped at %s\n  %s\n", c.Stopped, operator.ApplyStoppedAdvice)
	} else if c.Behind > 0 {
		fmt.Fprintf(w, "  kiln apply is under way, with %d to go\n", c.Behind)
	}
	for _, line := range c.Progress {
		fmt.Fprintf(w, "    %s\n", line)
	}
	if len(c.Away) > 0 {
		fmt.Fprintf(w, "  out of date, and updated when they return: %s\n", strings.Join(c.Away, ", "))
	}
}
