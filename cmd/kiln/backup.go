package main

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/operator/backup"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const (
	leastEvery = 10 * time.Second
	// backupRetry is how soon a scheduled backup that failed is tried again.
	backupRetry = time.Minute
)

type backupOptions struct {
	backupKeys
	file, dir      string
	keep           int
	every          time.Duration
	dryRun, asJSON bool
}

func newBackup(g *globals) *cobra.Command {
	var o backupOptions
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Write etcd, the CAs and the rendezvous' state into one encrypted file",
		Long: `Write etcd, the CAs and the rendezvous' state into one encrypted file, and print its path.

It needs the server's keys, so run it where kiln serve runs, or where they were
imported. What is in persistent volumes is not in a backup.`,
		Example: `  kiln backup -o demo.backup
  kiln backup --dir /srv/backups --recipient age1... --every 6h --keep 28 --yes`,
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return o.check(cmd) },
		RunE:    g.asOperator(func(cmd *cobra.Command, op operator, _ []string) error { return o.run(cmd, op) }),
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.file, "output", "o", "", "the `file` to write")
	flags.StringVar(&o.dir, "dir", ".", "the `folder` in which to write NAME-TIME.tar.zst.age")
	flags.IntVar(&o.keep, "keep", 0, "after a backup, delete all but this `many` of the cluster's in --dir (default: keep all)")
	flags.DurationVar(&o.every, "every", 0, "keep running, and take one whenever the newest in --dir is this old")
	flags.StringArrayVar(&o.recipients, "recipient", nil, "encrypt to this public `key` of age, in place of a passphrase")
	flags.BoolVar(&o.dryRun, "dry-run", false, "show the plan, and write nothing")
	flags.BoolVar(&o.asJSON, "json", false, "print a line of JSON for each backup")
	flags.BoolP("yes", "y", false, "answer any question with yes")
	o.addFlags(cmd, "recipient")
	for _, name := range []string{"dir", "keep", "every"} {
		cmd.MarkFlagsMutuallyExclusive("output", name)
	}
	return cmd
}

func (o backupOptions) check(cmd *cobra.Command) error {
	switch info, err := os.Stat(o.file); {
	case cmd.Flags().Changed("keep") && o.keep < 1:
		return manifests.Inputf("--keep cannot be %d; give 1 or more, or leave it out to keep all", o.keep)
	case cmd.Flags().Changed("every") && o.every < leastEvery:
		return manifests.Inputf("--every cannot be %s; give %s or more, such as 6h", o.every, leastEvery)
	case o.dir == "":
		return manifests.Inputf("--dir is empty; give it a value, or leave it out")
	case err == nil && !info.Mode().IsRegular():
		return manifests.Inputf("%s is not a plain file; name one, or give a folder as --dir", o.file)
	}
	return nil
}

func (o backupOptions) run(cmd *cobra.Command, op operator) error {
	if _, err := op.state.Server(); err != nil {
		return err
	}
	planned, err := op.Backup(cmd.Context(), protocol.BackupRequest{DryRun: true})
	if err != nil {
		return err
	}
	folder := backup.Folder{Dir: o.dir, Cluster: planned.Cluster}
	steps := []string{"have " + planned.Node + " take a snapshot of etcd", "add the rendezvous' keys and records, which hold the cluster's CAs", "encrypt them into " + o.path(folder, time.Now())}
	question := ""
	if _, err := os.Stat(o.file); err == nil {
		question = "Replace " + o.file + "?"
	}
	if o.keep > 0 {
		surplus, err := folder.Surplus(o.keep, time.Now())
		if err != nil {
			return err
		}
		steps = append(steps, fmt.Sprintf("delete all but the newest %d there, which now means %d", o.keep, len(surplus)))
		if len(surplus) > 0 || o.every > 0 {
			question = "Delete older backups?"
		}
	}
	if o.every > 0 {
		steps = append(steps, "do so every "+o.every.String()+", until interrupted")
	}
	if o.dryRun && o.asJSON {
		return printJSON(cmd.OutOrStdout(), map[string][]string{"steps": steps})
	}
	if showPlan(cmd, o.dryRun, "To back up "+planned.Cluster, steps, nil); o.dryRun {
		return nil
	}
	to, err := o.lock(cmd)
	if err == nil && question != "" {
		err = confirm(cmd, question)
	}
	switch {
	case err != nil:
		return err
	case o.every > 0:
		return o.repeat(cmd, op, folder, to)
	}
	return o.take(cmd, op, folder, to)
}

func (o backupOptions) path(folder backup.Folder, now time.Time) string {
	if o.file != "" {
		return o.file
	}
	return folder.Path(now)
}

func (o backupOptions) take(cmd *cobra.Command, op operator, folder backup.Folder, to backup.Lock) error {
	now := time.Now()
	if err := os.MkdirAll(o.dir, 0o700); err != nil {
		return err
	}
	header, err := backup.Take(cmd.Context(), op.Client, op.state, to, o.path(folder, now), now)
	if err != nil {
		return err
	}
	if o.asJSON {
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(struct {
			Path string `json:"path"`
			backup.Header
		}{o.path(folder, now), header})
	} else {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), o.path(folder, now))
	}
	if err != nil || o.keep == 0 {
		return err
	}
	surplus, err := folder.Surplus(o.keep, now)
	for _, path := range surplus {
		if err := os.Remove(path); err != nil {
			return err
		}
		fmt.Fprintln(cmd.ErrOrStderr(), "Deleted", path)
	}
	return err
}

// repeat begins by the folder's newest backup, so that a restart neither skips one nor crowds the old ones out.
func (o backupOptions) repeat(cmd *cobra.Command, op operator, folder backup.Folder, to backup.Lock) error {
	times, err := folder.List()
	if err != nil {
		return err
	}
	var wait time.Duration
	if len(times) > 0 {
		wait = min(time.Until(times[len(times)-1].Add(o.every)), o.every)
	}
	for {
		select {
		case <-cmd.Context().Done():
			return nil
		case <-time.After(wait):
		}
		began := time.Now()
		err := o.take(cmd, op, folder, to)
		if wait = o.every - time.Since(began); err != nil && cmd.Context().Err() == nil {
			wait = min(o.every, backupRetry)
			fmt.Fprintf(cmd.ErrOrStderr(), "The backup failed, and is tried again in %s: %v\n", wait, err)
		}
	}
}
