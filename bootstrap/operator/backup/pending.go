package backup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// A backup is written under a hidden name, and locked for as long as it has that name.
// The lock ends with its process, so a hidden file without one has been abandoned.

// createPending returns the hidden file for path, locked.
func createPending(path string) (*renameio.PendingFile, error) {
	for {
		file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
		if err != nil {
			return nil, err
		}
		// Where there are no locks, removeAbandoned gets none either.
		_ = unix.Flock(int(file.Fd()), unix.LOCK_EX)
		if _, err := os.Stat(file.Name()); !errors.Is(err, fs.ErrNotExist) {
			return file, nil
		}
		_ = file.Close() // Another backup removed it before it was locked.
	}
}

// publish renames the file while it is still open, since closing it ends the lock.
func publish(file *renameio.PendingFile, path string) error {
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// removeAbandoned deletes the hidden files that were to become path, or another of the cluster's
// backups beside it. One that cannot be deleted is no reason to go without a backup.
func removeAbandoned(path, cluster string) {
	dir, q := filepath.Dir(path), regexp.QuoteMeta
	// renameio appends 63 random bits in decimal, which are longer than a date that a person might append.
	hidden := regexp.MustCompile(`^\.(` + q(filepath.Base(path)) + `|` + q(cluster) + `-\d{8}T\d{6}Z` + q(suffix) + `)\d{15,19}$`)
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if !e.Type().IsRegular() || !hidden.MatchString(e.Name()) {
			continue
		}
		// NFS locks only a file that is open for writing.
		if file, err := os.OpenFile(filepath.Join(dir, e.Name()), os.O_RDWR, 0); err == nil {
			if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
				_ = os.Remove(file.Name())
			}
			_ = file.Close()
		}
	}
}
