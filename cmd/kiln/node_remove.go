package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

type removeOptions struct {
	request protocol.RemoveRequest
	timeout time.Duration
	asJSON  bool
}

func newRemove(g *globals) *cobra.Command {
	var o removeOptions
	cmd := &cobra.Command{
		Use:   "remove (NAME | --all)",
		Short: "Drain a machine, take it out of etcd and the cluster, and wipe it",
		Long: `Drain a machine, take it out of etcd and the cluster, and wipe it.

It works for a dead or revoked machine too, and refuses to break etcd's quorum. Afterwards
another machine may take the name and the address. The removal continues if
you interrupt it; running the command again follows it.`,
		Example: `  kiln node remove w3 --dry-run
  kiln node remove cp2 --yes
  kiln node remove --all`,
		Args: cobra.MaximumNArgs(1),
		PreRunE: func(_ *cobra.Command, args []string) error {
			if o.request.Name = strings.Join(args, ""); o.request.All == (len(args) == 1) {
				return manifests.Inputf("name one node, or give --all to wipe the whole cluster")
			}
			return checkTimeout(o.timeout)
		},
		RunE: g.asOperator(func(cmd *cobra.Command, op connection, _ []string) error { return o.run(cmd, op) }),
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.request.All, "all", false, "wipe every machine, which destroys the cluster")
	flags.BoolVar(&o.request.DryRun, "dry-run", false, "show the plan, and change nothing")
	flags.BoolVar(&o.request.Force, "force", false, "delete its pods even if that violates their disruption budgets")
	flags.BoolVar(&o.request.Cancel, "cancel", false, "keep a node that is still being drained, and uncordon it")
	flags.DurationVar(&o.timeout, "timeout", 10*time.Minute, "how long to follow the removal, which goes on afterwards")
	flags.BoolVar(&o.asJSON, "json", false, "print JSON")
	cmd.MarkFlagsMutuallyExclusive("all", "force", "cancel")
	return cmd
}

func (o removeOptions) run(cmd *cobra.Command, op connection) error {
	planned, err := op.PlanRemoval(cmd.Context(), o.request)
	if err != nil {
		return err
	}
	plan := planned.RemovalPlan
	if !plan.Done && (!o.request.DryRun || !o.asJSON) {
		title := "To remove " + plan.Name
		if o.request.Cancel {
			title = "To cancel the removal of " + plan.Name
		}
		showPlan(cmd, o.request.DryRun, title, plan.Steps, plan.Notes)
	}
	if !plan.Done && !o.request.DryRun {
		if planned.Destructive {
			if err := confirm(cmd, "Remove "+plan.Name+"? Its data cannot be brought back."); err != nil {
				return err
			}
		}
		report, done := watchRollout(cmd, plan.Name)
		plan, err = op.Remove(cmd.Context(), planned, o.timeout, report)
		if done(); err != nil {
			return err
		}
	}
	out := cmd.OutOrStdout()
	switch {
	case o.asJSON:
		err = printJSON(out, plan)
	case !plan.Done:
	case o.request.Cancel:
		_, err = fmt.Fprintf(out, "%s stays in the cluster.\n", plan.Name)
	case len(plan.Unwiped) > 0:
		_, err = fmt.Fprintf(out, "%s is removed. Not reporting, and not known to be wiped: %s.\n", plan.Name, strings.Join(plan.Unwiped, ", "))
	default:
		_, err = fmt.Fprintf(out, "%s is removed, wiped and powered off.\n", plan.Name)
	}
	return err
}
