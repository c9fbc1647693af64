package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
	"github.com/kiln/kiln/manifests"
)

type rebootOptions struct {
	request protocol.RebootRequest
	timeout time.Duration
	asJSON  bool
}

func newReboot(g *globals) *cobra.Command {
	var o rebootOptions
	cmd := &cobra.Command{
		Use:   "reboot NAME",
		Short: "Drain a machine, restart it, and wait until it is ready",
		Long: `Drain a machine, restart it, and wait until it is ready.

A control plane or etcd machine goes down only while all others are healthy. A
cordon of your own stays. The reboot continues if you interrupt it; running the
command again meanwhile follows it.`,
		Example: `  kiln node reboot w3
  kiln node reboot cp1 --dry-run
  kiln node reboot w3 --now --yes`,
		Args:    cobra.ExactArgs(1),
		PreRunE: func(*cobra.Command, []string) error { return checkTimeout(o.timeout) },
		RunE:    g.asOperator(o.run),
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.request.DryRun, "dry-run", false, "show the plan, and change nothing")
	flags.BoolVar(&o.request.Force, "force", false, "pass over disruption budgets, and over the drain if the API is down")
	flags.BoolVar(&o.request.Now, "now", false, "do not drain it, and do not wait for other machines to be healthy")
	flags.BoolVar(&o.request.Cancel, "cancel", false, "stop a reboot that is under way, and lift its cordon")
	flags.DurationVar(&o.timeout, "timeout", 15*time.Minute, "how long to follow the reboot, which goes on afterwards")
	flags.BoolVar(&o.asJSON, "json", false, "print JSON")
	cmd.MarkFlagsMutuallyExclusive("force", "cancel")
	cmd.MarkFlagsMutuallyExclusive("now", "cancel")
	return cmd
}

func checkTimeout(timeout time.Duration) error {
	if timeout <= 0 {
		return manifests.Inputf("--timeout cannot be %s; give a time such as 10m", timeout)
	}
	return nil
}

func (o *rebootOptions) run(cmd *cobra.Command, op connection, args []string) error {
	o.request.Name = args[0]
	planned, err := op.PlanReboot(cmd.Context(), o.request)
	if err != nil {
		return err
	}
	plan, dryRun := planned.RebootPlan, o.request.DryRun
	if len(plan.Steps) > 0 && (!dryRun || !o.asJSON) {
		showPlan(cmd, dryRun, "For "+plan.Name, plan.Steps, plan.Notes)
	}
	if !plan.Done && !dryRun {
		if planned.Disruptive {
			if err := confirm(cmd, "Reboot "+plan.Name+"?"); err != nil {
				return err
			}
		}
		report, done := watchRollout(cmd, plan.Name)
		plan, err = op.Reboot(cmd.Context(), planned, o.timeout, report)
		if done(); err != nil {
			return err
		}
	}
	out := cmd.OutOrStdout()
	switch {
	case o.asJSON:
		err = printJSON(out, plan)
	case !plan.Done && len(plan.Steps) == 0:
		_, err = fmt.Fprintf(out, "%s is being rebooted: %s\n", plan.Name, display.Line(plan.Progress))
	case !plan.Done, plan.Unready != "":
	case o.request.Cancel:
		_, err = fmt.Fprintf(out, "No reboot of %s is under way.\n", plan.Name)
	default:
		_, err = fmt.Fprintf(out, "%s has rebooted, and is ready.\n", plan.Name)
	}
	if err == nil && plan.Unready != "" {
		return fmt.Errorf("%s has rebooted, but is not ready: %s; kiln node logs %[1]s shows more", plan.Name, plan.Unready)
	}
	return err
}
