package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/operator"
	"github.com/kiln/kiln/bootstrap/operator/backup"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
	"github.com/kiln/kiln/manifests"
)

type upgradeOptions struct {
	imageFlags
	backupKeys
	request           protocol.UpgradeRequest
	patience, timeout time.Duration
	backupDir         string
	noBackup, asJSON  bool
}

func newUpgrade(g *globals) *cobra.Command {
	var o upgradeOptions
	cmd := &cobra.Command{
		Use:   "upgrade [IMAGE]",
		Short: "Move the running machines to another image, a few at a time",
		Long: `Move the running machines to another image, a few at a time.

IMAGE is a reference in a registry, or a disk file of kiln build. After a backup,
each machine writes it to its idle slot, is drained and reboots. One that does not
become ready rolls back by itself, and the upgrade stops. The upgrade continues if
you interrupt it; running the command again follows it, or resumes it if it has
stopped. Without IMAGE, it follows the one that is under way.`,
		Example: `  kiln upgrade out/demo.raw --dry-run
  kiln upgrade registry.example.com/os/demo:v2 --key cosign.pub --batch 5
  kiln upgrade out/demo.raw --only worker-1
  kiln upgrade --cancel`,
		Args:    cobra.MaximumNArgs(1),
		PreRunE: o.check,
		RunE:    g.asOperator(o.run),
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.request.DryRun, "dry-run", false, "show the plan, and change nothing")
	flags.BoolVar(&o.request.Cancel, "cancel", false, "stop after the machines that are being upgraded")
	flags.StringSliceVar(&o.request.Only, "only", nil, "upgrade only the nodes and roles of these `names`")
	flags.IntVar(&o.request.Batch, "batch", 0, "upgrade this `many` workers at once (default: a tenth of them)")
	flags.BoolVar(&o.request.Force, "force", false, "delete pods even if that violates their disruption budgets")
	flags.DurationVar(&o.patience, "patience", 10*time.Minute, "how long a rebooted machine gets to become ready before it rolls back")
	flags.DurationVar(&o.timeout, "timeout", 0, "how long to follow the upgrade, which goes on afterwards (default: to its end)")
	flags.StringVar(&o.backupDir, "backup-dir", ".", "the `folder` in which to write the backup")
	flags.StringArrayVar(&o.recipients, "recipient", nil, "encrypt the backup to this age public `key`, in place of a passphrase")
	flags.BoolVar(&o.noBackup, "no-backup", false, "take no backup first")
	flags.BoolVar(&o.asJSON, "json", false, "print JSON")
	addYes(flags)
	o.addFlags(cmd, "recipient")
	o.add(cmd)
	for _, name := range []string{"backup-dir", "recipient", "passphrase-file"} {
		cmd.MarkFlagsMutuallyExclusive("no-backup", name)
	}
	for _, name := range []string{"batch", "force"} {
		cmd.MarkFlagsMutuallyExclusive("cancel", name)
	}
	return cmd
}

func (o *upgradeOptions) check(cmd *cobra.Command, args []string) (err error) {
	changed := cmd.Flags().Changed
	switch r := o.request; {
	case len(args) > 0 && r.Cancel:
		return manifests.Inputf("--cancel stops whichever upgrade is under way; leave out the image")
	case len(args) > 0 && args[0] == "":
		return manifests.Inputf("the image's name is empty; give a disk file, or a reference in a registry")
	case len(args) == 0 && (changed("only") || changed("patience")):
		return manifests.Inputf("--only and --patience are for an upgrade that begins; name its image")
	case changed("only") && (len(r.Only) == 0 || slices.Contains(r.Only, "")):
		return manifests.Inputf("--only has an empty name; give names of nodes or roles, or leave it out for all")
	case changed("batch") && (r.Batch < 1 || r.Batch > protocol.MaxUpgradeBatch):
		return manifests.Inputf("--batch cannot be %d; give from 1 to %d", r.Batch, protocol.MaxUpgradeBatch)
	case o.patience < protocol.MinPatience || o.patience > protocol.MaxPatience:
		return manifests.Inputf("--patience cannot be %s; give from %s to %s", o.patience, protocol.MinPatience, protocol.MaxPatience)
	case changed("timeout") && o.timeout <= 0:
		return manifests.Inputf("--timeout cannot be %s; give a time such as 30m", o.timeout)
	case o.backupDir == "":
		return manifests.Inputf("--backup-dir is empty; give it a value, or leave it out")
	}
	o.request.Only = slices.Compact(slices.Sorted(slices.Values(o.request.Only)))
	o.request.PatienceSeconds, err = seconds("patience", o.patience)
	return err
}

func (o *upgradeOptions) run(cmd *cobra.Command, op connection, args []string) error {
	options := operator.UpgradeOptions{Request: o.request, Timeout: o.timeout}
	if !o.noBackup {
		options.BackupDir = o.backupDir
	}
	if len(args) > 0 {
		image, err := o.imageFlags.open(cmd, args[0])
		if err != nil {
			return err
		}
		defer image.Close()
		options.Image = image
	}
	plan, err := op.PlanUpgrade(cmd.Context(), options)
	if err != nil {
		return err
	}
	result := operator.UpgradeResult{UpgradePlan: plan.UpgradePlan}
	if len(plan.Steps) == 0 {
		return o.print(cmd, result, nothingToUpgrade(plan, options.Image))
	}
	if !o.request.DryRun || !o.asJSON {
		showPlan(cmd, o.request.DryRun, o.title(plan, options.Image), plan.Steps, plan.Notes)
	}
	if o.request.DryRun {
		return o.print(cmd, result, "")
	}
	if plan.Disruptive {
		if err := confirm(cmd, "Upgrade "+plan.Cluster+"? Its machines are drained and rebooted."); err != nil {
			return err
		}
	}
	var to backup.Lock
	if plan.BacksUp {
		if to, err = o.lock(cmd); err != nil {
			return fmt.Errorf("%w: %w", operator.ErrUpgradeBackup, err)
		}
	}
	report, done := watchRollout(cmd, "")
	result, err = op.Upgrade(cmd.Context(), plan, to, report)
	done()
	if err != nil && !errors.Is(err, operator.ErrUpgradeStopped) {
		return err
	}
	return cmp.Or(o.print(cmd, result, upgradeSummary(result.Rollout)), err)
}

func (o *upgradeOptions) title(plan operator.UpgradePlan, image *operator.Image) string {
	switch {
	case o.request.Cancel:
		return "To cancel the upgrade of " + plan.Cluster
	case plan.Rollout.UnderWay():
		return fmt.Sprintf("Left of the upgrade of %s to image %s", plan.Cluster, plan.Rollout.ImageName())
	}
	title := fmt.Sprintf("To upgrade %s to image %s (Kubernetes %s, etcd %s)", plan.Cluster, image.Name(), image.Kubernetes, image.Etcd)
	if image.Repository != "" {
		title += ", from " + image.Repository + "@" + image.Digest
	}
	return title
}

func nothingToUpgrade(plan operator.UpgradePlan, image *operator.Image) string {
	if image == nil {
		return "No upgrade is under way.\n" + formatRollout(plan.Rollout, "")
	}
	text := "No machine is left to upgrade to image " + image.Name() + ".\n"
	for _, note := range plan.Notes {
		text += note + "\n"
	}
	return text
}

func upgradeSummary(r protocol.Rollout) string {
	text := fmt.Sprintf("%d of %d machines run image %s, with Kubernetes %s.\n", r.Done, r.Machines, r.ImageName(), r.Kubernetes)
	if r.State == protocol.RolloutDone && r.Done < r.Machines {
		text += "The others were left out; kiln status says why, and the same command upgrades them later.\n"
	}
	return text
}

func (o *upgradeOptions) print(cmd *cobra.Command, result operator.UpgradeResult, text string) error {
	if o.asJSON {
		return printJSON(cmd.OutOrStdout(), result)
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), wrapLines(display.TerminalOf(cmd.OutOrStdout()), text))
	return err
}

// formatRollout is empty for a cluster that has had no upgrade.
func formatRollout(r protocol.Rollout, indent string) string {
	if r.State == "" {
		return ""
	}
	text := fmt.Sprintf("%supgrade to image %s (Kubernetes %s) %s: %d of %d machines done", indent, r.ImageName(), r.Kubernetes, r.State, r.Done, r.Machines)
	if r.UnderWay() {
		text += fmt.Sprintf(", %d in progress, %d staged", r.Busy, r.Staged)
	}
	for _, line := range slices.Concat([]string{r.Reason}, r.Doing) {
		if line != "" {
			text += "\n  " + indent + line
		}
	}
	return text + "\n"
}
