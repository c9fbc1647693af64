package hosted

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/operator/backup"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// backupTimeout ends a backup that hangs, so that another control plane can try.
const backupTimeout = time.Hour

// backups runs one job at a time, and keeps its outcome until the leader has it.
type backups struct {
	running sync.WaitGroup
	mu      sync.Mutex
	last    protocol.BackupReport
}

func (b *backups) report() protocol.BackupReport {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.last
}

func (b *backups) delivered(r protocol.BackupReport) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !r.Busy {
		b.last = protocol.BackupReport{}
	}
}

func (b *backups) start(ctx context.Context, f folder, url string, job protocol.BackupJob, log *slog.Logger) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.last.Busy {
		return
	}
	b.last.Busy = true
	b.running.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, backupTimeout)
		defer cancel()
		name, err := backUp(ctx, f, url, job)
		r := protocol.BackupReport{Name: name}
		if err != nil {
			r.Failure = err.Error()
			log.Warn("backing up", "cause", err)
		}
		debug.FreeOSMemory() // Compressing takes several times what a member needs otherwise.
		b.mu.Lock()
		defer b.mu.Unlock()
		b.last = r
	})
}

// backUp returns the name of the backup once that is in its place, even if the old ones could not be deleted.
func backUp(ctx context.Context, f folder, url string, job protocol.BackupJob) (name string, err error) {
	to, err := backup.LockFor(job.Recipients)
	if err != nil {
		return "", err
	}
	ring, err := keyring.Load(f.path(currentDir), manifests.Manifest{})
	if err != nil {
		return "", err
	}
	c, err := ring.OperatorClient([]string{url}, time.Now())
	if err != nil {
		return "", err
	}
	defer c.Close()

	place, now := backup.Folder{Dir: job.Folder, Cluster: job.Cluster}, time.Now()
	if job.Folder != "" {
		err = checkMounted(job.Folder, f)
	} else {
		place.Dir = f.path("backup")
		err = errors.Join(os.RemoveAll(place.Dir), os.Mkdir(place.Dir, 0o700))
		defer os.RemoveAll(place.Dir)
	}
	if err == nil {
		_, err = backup.Take(ctx, c, ring, to, place.Path(now), now)
	}
	if err != nil {
		return "", err
	}
	name = filepath.Base(place.Path(now))
	if job.Folder != "" {
		surplus, err := place.Surplus(job.Keep, now)
		for _, path := range surplus {
			err = errors.Join(err, os.Remove(path))
		}
		return name, err
	}
	bucket, err := newBucket(ctx, job)
	if err == nil {
		err = bucket.upload(place.Path(now))
	}
	if err != nil {
		return "", fmt.Errorf("writing to %s: %w", job.S3.URL, err)
	}
	if err := bucket.prune(place, job.Keep, now); err != nil {
		return name, fmt.Errorf("deleting old backups from %s: %w", job.S3.URL, err)
	}
	return name, nil
}

// checkMounted refuses a folder whose backups would be lost with the machine.
func checkMounted(dir string, own folder) error {
	var place, local syscall.Stat_t
	if err := syscall.Stat(dir, &place); err != nil {
		return fmt.Errorf("cluster.backup.folder %s: %w", dir, err)
	}
	// These are the file systems that a node can write to from the start.
	for _, path := range []string{string(own), "/etc", "/tmp", "/run", "/dev", "/dev/shm"} {
		if syscall.Stat(path, &local) == nil && place.Dev == local.Dev {
			return fmt.Errorf("cluster.backup.folder %s is on this machine's own disk or in its memory; mount shared storage there", dir)
		}
	}
	return nil
}
