package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/operator"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous"
	"github.com/kiln/kiln/bootstrap/rendezvous/store"
	"github.com/kiln/kiln/manifests"
)

type restoreOptions struct {
	backupKeys
	rendezvousOnly, dryRun, asJSON bool
}

func newRestore(g *globals) *cobra.Command {
	var o restoreOptions
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Restore a cluster from a backup, on fresh control planes",
		Long: `Restore a cluster from a backup, on fresh control planes.

It checks the whole file, and then fills the state folder. Run it where the
rendezvous is to run, at its old URL, while that is stopped; with several
members, on each. Then start kiln serve, and boot fresh control planes and etcd
machines with their old user-data. The workers come back by themselves.`,
		Example: `  kiln restore demo.backup --dry-run
  kiln restore demo.backup --identity key.txt --yes
  kiln restore demo.backup --rendezvous-only`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, g, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.identityFile, "identity", "", "the `file` of an age secret key, in place of a passphrase")
	flags.BoolVar(&o.rendezvousOnly, "rendezvous-only", false, "restore only the rendezvous, for a cluster that still runs")
	flags.BoolVar(&o.dryRun, "dry-run", false, "check the backup and show the plan, and change nothing")
	flags.BoolVar(&o.asJSON, "json", false, "print JSON")
	addYes(flags)
	o.addFlags(cmd, "identity")
	return cmd
}

func (o restoreOptions) run(cmd *cobra.Command, g *globals, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return manifests.Inputf("reading the backup: %w", err)
	}
	defer file.Close()
	with, err := o.open(cmd)
	if err != nil {
		return err
	}
	from, err := operator.OpenBackup(file, with)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	folders, err := g.restoreFolders(cmd, from.Pin)
	if err != nil {
		return err
	}
	r, err := operator.PlanRestore(from, operator.RestoreOptions{Folders: folders, RendezvousOnly: o.rendezvousOnly, NewSeed: newSeed})
	if err != nil {
		return err
	}
	if !o.dryRun && r.Blocked != nil {
		return r.Blocked
	}
	if !o.dryRun || !o.asJSON {
		showPlan(cmd, o.dryRun, fmt.Sprintf("To restore %s (Kubernetes %s) as it was at %s", r.Cluster, r.Kubernetes, r.Taken.Format(time.RFC3339)), r.Steps, r.Notes)
	}
	if !o.dryRun {
		if err := confirm(cmd, "Restore "+r.Cluster+"? What has changed since is lost."); err != nil {
			return err
		}
		if err := operator.Restore(r, reportTo(cmd)); err != nil {
			return err
		}
	}
	switch {
	case o.asJSON:
		err = printJSON(cmd.OutOrStdout(), r)
	case o.dryRun:
	case o.rendezvousOnly:
		_, err = fmt.Fprintln(cmd.OutOrStdout(), "The backup is in place. Start the rendezvous.")
	default:
		_, err = fmt.Fprintln(cmd.OutOrStdout(), "The backup is in place. Start the rendezvous, boot the fresh machines, and follow them with kiln status --watch.")
	}
	return err
}

// restoreFolders needs no manifest, which may be lost too. One that is there must not pin another cluster.
func (g *globals) restoreFolders(cmd *cobra.Command, pin string) (folders []operator.StateFolder, _ error) {
	if l, err := g.labInUse(cmd); err != nil {
		return nil, err
	} else if l != nil {
		for _, member := range l.Rendezvous {
			folders = append(folders, stateFolder(l.Home(member.Name)))
		}
		return folders, nil
	}
	if _, err := os.Stat(g.file); err == nil {
		m, err := g.manifestInUse()
		if err != nil {
			return nil, err
		}
		if m.Rendezvous.Pin != "" && m.Rendezvous.Pin != pin {
			return nil, manifests.Inputf("the backup has the pin %s, but rendezvous.pin is %s; it is another cluster's", pin, m.Rendezvous.Pin)
		}
	}
	return []operator.StateFolder{stateFolder(g.stateDir())}, nil
}

func stateFolder(dir string) operator.StateFolder {
	exists, err := store.Idle((&keyring.Keyring{Dir: dir}).StoreDir())
	if errors.Is(err, store.ErrInUse) {
		err = manifests.Inputf("%w; stop it first or, if this backup is already being restored, follow that with kiln status --watch", err)
	}
	return operator.StateFolder{Dir: dir, HasStore: exists, Busy: err}
}

func newSeed(now time.Time, records map[string][]byte, snapshot *protocol.Restore, generation uint64) (operator.Seed, error) {
	plan, err := rendezvous.PlanRestore(now, records, snapshot, generation)
	return operator.Seed{Lost: plan.Lost, Kept: plan.Kept, Notes: plan.Notes, Write: plan.Write}, err
}
