package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/operator"
	"github.com/kiln/kiln/manifests"
)

const leastEvery = 10 * time.Second

type backupOptions struct {
	backupKeys
	operator.BackupOptions
	dryRun, asJSON bool
}

func newBackup(g *globals) *cobra.Command {
	var o backupOptions
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Write etcd, the CAs and the rendezvous' state into one encrypted file",
		Long: `Write etcd, the CAs and the rendezvous' state into one encrypted file, and print its path.

Unless the rendezvous is hosted it needs the server's keys, so run it where kiln serve
runs, or where they were imported. What is in persistent volumes is not in a backup.`,
		Example: `  kiln backup -o demo.backup
  kiln backup --dir /srv/backups --recipient age1... --every 6h --keep 28 --yes`,
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return o.check(cmd) },
		RunE:    g.asOperator(func(cmd *cobra.Command, op connection, _ []string) error { return o.run(cmd, op) }),
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.File, "output", "o", "", "the `file` to write")
	flags.StringVar(&o.Dir, "dir", ".", "the `folder` in which to write NAME-TIME.tar.zst.age")
	flags.IntVar(&o.Keep, "keep", 0, "after a backup, delete all but this `many` of the cluster's in --dir (default: keep all)")
	flags.DurationVar(&o.Every, "every", 0, "keep running, and take one whenever the newest in --dir is this old")
	flags.StringArrayVar(&o.recipients, "recipient", nil, "encrypt to this age public `key`, in place of a passphrase")
	flags.BoolVar(&o.dryRun, "dry-run", false, "show the plan, and write nothing")
	flags.BoolVar(&o.asJSON, "json", false, "print a line of JSON for each backup")
	addYes(flags)
	o.addFlags(cmd, "recipient")
	for _, name := range []string{"dir", "keep", "every"} {
		cmd.MarkFlagsMutuallyExclusive("output", name)
	}
	return cmd
}

func (o backupOptions) check(cmd *cobra.Command) error {
	switch info, err := os.Stat(o.File); {
	case cmd.Flags().Changed("keep") && o.Keep < 1:
		return manifests.Inputf("--keep cannot be %d; give 1 or more, or leave it out to keep all", o.Keep)
	case cmd.Flags().Changed("every") && o.Every < leastEvery:
		return manifests.Inputf("--every cannot be %s; give %s or more, such as 6h", o.Every, leastEvery)
	case o.Dir == "":
		return manifests.Inputf("--dir is empty; give it a value, or leave it out")
	case err == nil && !info.Mode().IsRegular():
		return manifests.Inputf("%s is not a regular file; name one, or give a folder as --dir", o.File)
	}
	return nil
}

func (o backupOptions) run(cmd *cobra.Command, op connection) error {
	plan, err := op.PlanBackup(cmd.Context(), o.BackupOptions)
	if err != nil {
		return err
	}
	if o.dryRun && o.asJSON {
		return printJSON(cmd.OutOrStdout(), map[string][]string{"steps": plan.Steps})
	}
	if showPlan(cmd, o.dryRun, "To back up "+plan.Cluster, plan.Steps, nil); o.dryRun {
		return nil
	}
	to, err := o.lock(cmd)
	if err == nil && plan.Deletes {
		err = confirm(cmd, "Delete older backups?")
	} else if err == nil && plan.Replaces {
		err = confirm(cmd, "Replace "+o.File+"?")
	}
	if err != nil {
		return err
	}
	var errPrint error
	_, err = op.Backup(cmd.Context(), plan, to, func(event operator.Event) {
		switch written, isResult := event.(operator.BackupWritten); {
		case !isResult:
			reportTo(cmd)(event)
		case o.asJSON:
			errPrint = json.NewEncoder(cmd.OutOrStdout()).Encode(written)
		default:
			_, errPrint = fmt.Fprintln(cmd.OutOrStdout(), written.Path)
		}
	})
	return cmp.Or(err, errPrint)
}
