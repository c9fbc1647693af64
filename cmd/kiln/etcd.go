package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/operator"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
)

func newEtcd(g *globals) *cobra.Command {
	return group("etcd", "Show the cluster's etcd, or defragment it", newEtcdStatus(g), newDefrag(g))
}

func newEtcdStatus(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show etcd's members, their sizes and quota, the leader and any alarm",
		Example: "  kiln etcd status\n  kiln etcd status --json",
		Args:    cobra.NoArgs,
		RunE: g.asOperator(func(cmd *cobra.Command, o connection, _ []string) error {
			status, err := o.EtcdStatus(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), status)
			}
			return printEtcd(cmd.OutOrStdout(), status)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with sizes in bytes")
	return cmd
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

func printEtcd(w io.Writer, s operator.EtcdStatus) error {
	if len(s.Members) == 0 {
		_, err := fmt.Fprintln(w, "etcd has no member yet; kiln status says what the cluster waits for.")
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MEMBER\tID\tVERSION\tSIZE\tIN USE\tQUOTA\tSTATE")
	for _, m := range s.Members {
		cells, state := "-\t-\t-\t-\t-", "follower"
		if m.ID != "" {
			quota := "none"
			if m.Quota > 0 {
				quota = fmt.Sprintf("%s (%d%% used)", mebibytes(m.Quota), m.Percent(m.Size))
			}
			cells = strings.Join([]string{display.Line(m.ID), display.Line(m.Version), mebibytes(m.Size), mebibytes(m.InUse), quota}, "\t")
		}
		if m.Leader {
			state = "leader"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", m.Name, cells, cmp.Or(display.Line(m.Error), state))
	}
	fmt.Fprintln(table, "\nAlarms:", cmp.Or(display.Line(strings.Join(s.Alarms, ", ")), "none"))
	for _, p := range s.Problems {
		fmt.Fprintln(table, display.On(w).Terminal().Wrap("", display.Line(strings.TrimSuffix(p.Message+": "+p.Remedy, ": "))))
	}
	return table.Flush()
}

type defragOptions struct {
	dryRun, asJSON bool
	timeout        time.Duration
}

func newDefrag(g *globals) *cobra.Command {
	var o defragOptions
	cmd := &cobra.Command{
		Use:   "defrag",
		Short: "Give etcd's unused space back, one member at a time",
		Long: `Give etcd's unused space back, one member at a time.

A member serves nothing while it is defragmented, so all must be healthy. Kiln
also does this by itself when etcd nears its quota.`,
		Example: "  kiln etcd defrag --dry-run\n  kiln etcd defrag --yes",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return checkTimeout(o.timeout) },
		RunE:    g.asOperator(o.run),
	}
	flags := cmd.Flags()
	addYes(flags)
	flags.BoolVar(&o.dryRun, "dry-run", false, "show the plan, and change nothing")
	flags.DurationVar(&o.timeout, "timeout", 30*time.Minute, "how long to follow it, since it goes on afterwards")
	flags.BoolVar(&o.asJSON, "json", false, "print JSON, with sizes in bytes")
	return cmd
}

func (o *defragOptions) run(cmd *cobra.Command, op connection, _ []string) error {
	plan, err := op.PlanDefrag(cmd.Context())
	if err != nil {
		return err
	}
	if !o.dryRun || !o.asJSON {
		showPlan(cmd, o.dryRun, "To defragment etcd", plan.Steps, plan.Notes)
	}
	if !o.dryRun {
		// Only where it stalls the API is there anything to agree to.
		if plan.Progress == "" && len(plan.Notes) > 0 {
			if err := confirm(cmd, "Defragment etcd?"); err != nil {
				return err
			}
		}
		report, done := watchRollout(cmd, "")
		plan, err = op.Defrag(cmd.Context(), plan, o.timeout, report)
		if done(); err != nil {
			return err
		}
	}
	if o.asJSON {
		return printJSON(cmd.OutOrStdout(), plan)
	}
	for _, m := range plan.Members {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: from %s to %s\n", m.Name, mebibytes(m.Before), mebibytes(m.After))
	}
	return err
}
