package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/operator"
)

// reportTo prints a workflow's events as progress.
func reportTo(cmd *cobra.Command) operator.Reporter {
	w := cmd.ErrOrStderr()
	return func(event operator.Event) {
		switch e := event.(type) {
		case operator.Progress:
			fmt.Fprintln(w, e.Text)
		case operator.UpgradeProgress:
			fmt.Fprintf(w, "%7s  %d/%d  %s\n", age(e.Elapsed), e.Done, e.Machines, e.Text)
		case operator.BackupWritten:
			fmt.Fprintln(w, "Wrote", e.Path)
		case operator.BackupDeleted:
			fmt.Fprintln(w, "Deleted", e.Path)
		case operator.BackupFailed:
			fmt.Fprintf(w, "The backup failed, and is tried again in %s: %v\n", e.RetryIn, e.Err)
		case operator.StoreSetAside:
			fmt.Fprintln(w, "The old store is now", e.Path)
		case operator.FragmentLeftOut:
			fmt.Fprintf(w, "warning: %s: userData.%s is left out of user-data for %s\n", e.Machine, e.Key, e.Format)
		}
	}
}

// showPlan counts a plan as the result of a dry run, and otherwise as progress.
func showPlan(cmd *cobra.Command, dryRun bool, title string, steps, notes []string) {
	w := cmd.ErrOrStderr()
	if dryRun {
		w = cmd.OutOrStdout()
	}
	fmt.Fprintf(w, "%s:\n", title)
	for i, step := range steps {
		fmt.Fprintf(w, "  %d. %s\n", i+1, step)
	}
	for _, note := range notes {
		fmt.Fprintln(w, note)
	}
}
