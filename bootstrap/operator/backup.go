package operator

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/kiln/kiln/bootstrap/operator/backup"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// backupRetry is how soon a scheduled backup that failed is tried again.
const backupRetry = time.Minute

// BackupOptions say where backups go.
type BackupOptions struct {
	// File, if set, is written in place of a file in Dir that is named by its time.
	File, Dir string
	// Keep is how many of the cluster's backups stay in Dir. Zero keeps all.
	Keep int
	// Every is zero for one backup.
	Every time.Duration
}

// BackupPlan is what Backup will do.
type BackupPlan struct {
	Cluster string
	Steps   []string
	// Replaces is true if File exists, and Deletes if older backups go, now or later.
	Replaces, Deletes bool

	options BackupOptions
}

// mayBackUp asks for the server's keys, unless the rendezvous is hosted and gives them out.
func (c *Cluster) mayBackUp() error {
	if c.Manifest.Rendezvous.Hosted {
		return nil
	}
	_, err := c.Keyring.Server()
	return err
}

// PlanBackup changes nothing.
func (c *Cluster) PlanBackup(ctx context.Context, o BackupOptions) (BackupPlan, error) {
	if err := c.mayBackUp(); err != nil {
		return BackupPlan{}, err
	}
	planned, err := c.Rendezvous.Backup(ctx, protocol.BackupRequest{DryRun: true})
	if err != nil {
		return BackupPlan{}, err
	}
	_, missing := os.Stat(o.File)
	p := BackupPlan{Cluster: planned.Cluster, Replaces: missing == nil, options: o}
	p.Steps = []string{"have " + planned.Node + " take a snapshot of etcd", "add the rendezvous' keys and records, which hold the cluster's CAs", "encrypt them into " + p.path(time.Now())}
	if o.Keep > 0 {
		surplus, err := p.folder().Surplus(o.Keep, time.Now())
		if err != nil {
			return BackupPlan{}, err
		}
		p.Steps = append(p.Steps, fmt.Sprintf("delete all but the newest %d there, which now means %d", o.Keep, len(surplus)))
		p.Deletes = len(surplus) > 0 || o.Every > 0
	}
	if o.Every > 0 {
		p.Steps = append(p.Steps, "do so every "+o.Every.String()+", until interrupted")
	}
	return p, nil
}

func (p BackupPlan) folder() backup.Folder {
	return backup.Folder{Dir: cmp.Or(p.options.Dir, "."), Cluster: p.Cluster}
}

func (p BackupPlan) path(now time.Time) string { return cmp.Or(p.options.File, p.folder().Path(now)) }

// Backup writes one and returns its path. With a schedule it goes on until the context ends, and returns no path.
func (c *Cluster) Backup(ctx context.Context, p BackupPlan, to backup.Lock, report Reporter) (string, error) {
	if p.options.Every == 0 {
		return c.backUpOnce(ctx, p, to, report)
	}
	return "", schedule(ctx, p.folder(), p.options.Every, report, func() error {
		_, err := c.backUpOnce(ctx, p, to, report)
		return err
	})
}

func (c *Cluster) backUpOnce(ctx context.Context, p BackupPlan, to backup.Lock, report Reporter) (string, error) {
	now := time.Now()
	folder, path := p.folder(), p.path(now)
	if err := os.MkdirAll(folder.Dir, 0o700); err != nil {
		return "", err
	}
	header, err := backup.Take(ctx, c.Rendezvous, c.Keyring, to, path, now)
	if err != nil {
		return "", err
	}
	report.send(BackupWritten{path, header})
	if p.options.Keep == 0 {
		return path, nil
	}
	surplus, err := folder.Surplus(p.options.Keep, now)
	for _, old := range surplus {
		if err := os.Remove(old); err != nil {
			return path, err
		}
		report.send(BackupDeleted{old})
	}
	return path, err
}

// schedule begins by the folder's newest backup, so that a restart neither skips one nor crowds the old ones out.
func schedule(ctx context.Context, folder backup.Folder, every time.Duration, report Reporter, take func() error) error {
	times, err := folder.List()
	if err != nil {
		return err
	}
	var wait time.Duration
	if len(times) > 0 {
		wait = min(time.Until(times[len(times)-1].Add(every)), every)
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait):
		}
		began := time.Now()
		err := take()
		if wait = every - time.Since(began); err != nil && ctx.Err() == nil {
			wait = min(every, backupRetry)
			report.send(BackupFailed{err, wait})
		}
	}
}
