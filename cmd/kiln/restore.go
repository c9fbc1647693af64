package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/operator/backup"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous"
	"github.com/kiln/kiln/bootstrap/rendezvous/store"
	"github.com/kiln/kiln/manifests"
)

type restoreOptions struct {
	backupKeys
	rendezvousOnly, dryRun, asJSON bool
}

// restoration is a backup that has been read to its end, and where it is to go.
type restoration struct {
	backup.Header
	Steps []string `json:"steps"`

	contents backup.Contents
	checksum string
	plan     rendezvous.RestorePlan
	folders  []string
}

func newRestore(g *globals) *cobra.Command {
	var o restoreOptions
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Bring a cluster back from a backup, on fresh control planes",
		Long: `Bring a cluster back from a backup, on fresh control planes.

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
	flags.StringVar(&o.identityFile, "identity", "", "the `file` of a secret key of age, in place of a passphrase")
	flags.BoolVar(&o.rendezvousOnly, "rendezvous-only", false, "bring back only the rendezvous, for a cluster that still runs")
	flags.BoolVar(&o.dryRun, "dry-run", false, "check the backup and show the plan, and change nothing")
	flags.BoolVar(&o.asJSON, "json", false, "print JSON")
	flags.BoolP("yes", "y", false, "answer any question with yes")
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
	var r restoration
	if r.contents, r.checksum, err = backup.Verify(file, with); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	r.Header = r.contents.Header
	if r.folders, err = g.restoreFolders(cmd, r.Pin); err != nil {
		return err
	}
	if err := o.plan(&r); err != nil {
		return err
	}
	if !o.dryRun || !o.asJSON {
		showPlan(cmd, o.dryRun, fmt.Sprintf("To restore %s (Kubernetes %s) as it was at %s", r.Cluster, r.Kubernetes, r.Taken.Format(time.RFC3339)), r.Steps, nil)
	}
	if !o.dryRun {
		if err := confirm(cmd, "Restore "+r.Cluster+"? What has changed since is lost."); err != nil {
			return err
		}
		for _, dir := range r.folders {
			if err := o.plant(cmd, r, dir, file, with); err != nil {
				return err
			}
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
func (g *globals) restoreFolders(cmd *cobra.Command, pin string) (folders []string, _ error) {
	if l, err := lab.Find(g.stateDir()); err == nil {
		g.noteLab(cmd)
		for _, member := range l.Rendezvous {
			folders = append(folders, l.Home(member.Name))
		}
		return folders, nil
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if _, err := os.Stat(g.file); err == nil {
		m, err := g.manifest()
		if err != nil {
			return nil, err
		}
		if m.Rendezvous.Pin != "" && m.Rendezvous.Pin != pin {
			return nil, manifests.Inputf("the backup has the pin %s, but rendezvous.pin is %s; it is another cluster's", pin, m.Rendezvous.Pin)
		}
	}
	return []string{g.stateDir()}, nil
}

func (o restoreOptions) plan(r *restoration) error {
	generation, err := keyring.GenerationOf(r.contents.Keys)
	if err != nil {
		return err
	}
	for _, dir := range r.folders {
		switch ring, err := keyring.Load(dir, manifests.Manifest{}); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case ring.Pin() != r.Pin:
			return manifests.Inputf("the backup has the pin %s, but %s holds other state, with the pin %s; restore into another folder with --state", r.Pin, dir, ring.Pin())
		default:
			generation = max(generation, ring.Generation())
		}
		switch exists, err := store.Idle((&keyring.Keyring{Dir: dir}).StoreDir()); {
		case errors.Is(err, store.ErrInUse):
			return manifests.Inputf("%w; stop it first or, if this backup is already being restored, follow that with kiln status --watch", err)
		case err != nil:
			return err
		case exists:
			r.Steps = append(r.Steps, "set aside the store in "+dir+", under another name")
		}
		r.Steps = append(r.Steps, "put the rendezvous' keys and records into "+dir)
	}
	snapshot := &protocol.Restore{ID: r.checksum, Size: r.SnapshotSize, Taken: r.Taken}
	if o.rendezvousOnly {
		snapshot = nil
	}
	r.plan, err = rendezvous.PlanRestore(time.Now(), r.contents.Records, snapshot, generation)
	if err != nil {
		return manifests.Inputf("%w", err)
	}
	if snapshot != nil {
		r.Steps = append(r.Steps,
			"give up "+strings.Join(r.plan.Lost, ", ")+": the restore waits until they are off, and one that returns later stops itself and keeps its disk",
			"admit fresh machines in their places, and start etcd on them from the snapshot")
	} else {
		r.Steps = append(r.Steps, "leave settings and add-ons as they run, until the next kiln apply")
	}
	r.Steps = append(r.Steps, fmt.Sprintf("take back the machines that are kept (%d), as they call", r.plan.Kept))
	return nil
}

func (o restoreOptions) plant(cmd *cobra.Command, r restoration, dir string, file *os.File, with backup.Key) (err error) {
	var snapshot io.Reader
	if !o.rendezvousOnly {
		if _, err := file.Seek(0, io.SeekStart); err != nil {
			return manifests.Inputf("the backup is read twice, so it must be a plain file: %w", err)
		}
		if _, snapshot, err = backup.Open(file, with); err != nil {
			return err
		}
	}
	ring, _, err := keyring.Import(dir, r.Pin, r.contents.Keys)
	if err != nil {
		return err
	}
	aside, err := r.plan.Write(ring, r.checksum, snapshot, time.Now())
	if aside != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), "The old store is now", aside)
	}
	return err
}
