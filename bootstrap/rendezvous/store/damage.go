package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	etcdschema "go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
)

// checkFiles only reads. etcd itself would panic on a damaged file, or make a new one and
// start: beside a new or shortened log, its database ignores writes that etcd confirms.
func (c Config) checkFiles(dir string) error {
	database, log := datadir.ToBackendFileName(dir), datadir.ToWALDir(dir)
	_, errLayout := os.Stat(c.layoutPath())
	served, hasLog := errLayout == nil, wal.Exist(log)
	applied, err := appliedIndex(database)
	switch lacking := errors.Is(err, errMissing) || errors.Is(err, errEmpty); {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("reading the store: %w", err)
	// A first start that was interrupted leaves a database with nothing in it.
	case !hasLog && (lacking || err == nil && applied == 0) && (!served || c.Rejoin != nil):
		return nil
	case !hasLog && errors.Is(err, errMissing):
		return c.damaged("its database and its write-ahead log, in %s, are missing", dir)
	case err != nil:
		return c.damaged("its database %s %v", database, err)
	case !hasLog:
		return c.damaged("its write-ahead log in %s is missing", log)
	}
	switch last, err := lastIndex(log); {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("reading the store: %w", err)
	case err != nil:
		return c.damaged("its write-ahead log in %s %v", log, err)
	case last < applied:
		return c.damaged("its write-ahead log in %s is cut short: it ends at entry %d, and the database has reached %d", log, last, applied)
	}
	return nil
}

func (c Config) damaged(format string, args ...any) error {
	remedy := "Put back a copy of that whole folder, or run kiln restore --rendezvous-only with a backup, which keeps the folder under another name. " +
		"If no cluster has formed yet, move the folder away and start again"
	if len(c.Peers) > 0 {
		remedy = "Move that folder away and start this member with --rejoin, which copies the records from the others. " +
			"If most members have lost theirs, run kiln restore --rendezvous-only with a backup on each"
	}
	if c.Hosted != nil {
		remedy = "The other members replace it. If most have lost theirs, run kiln restore --rendezvous-only with a backup"
	}
	return fmt.Errorf("the store in %s is damaged: %s. A running cluster is not affected. %s", c.Dir, fmt.Sprintf(format, args...), remedy)
}

// These follow a file's name.
var (
	errMissing = errors.New("is missing")
	errEmpty   = errors.New("is empty")
)

func unreadable(err error) error { return fmt.Errorf("is cut short or corrupt (%w)", err) }

// catch is deferred around etcd's readers, which panic on what they do not expect.
func catch(err *error) {
	if p := recover(); p != nil {
		*err = unreadable(fmt.Errorf("%v", p))
	}
}

// appliedIndex reads the whole database, and returns the last entry of the log that it has taken in.
func appliedIndex(path string) (index uint64, err error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return 0, errMissing
	case err != nil:
		return 0, unreadable(err)
	case info.Size() == 0:
		return 0, errEmpty
	}
	// The file is mapped, so a wrong page number is a fault.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer catch(&err)
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Minute})
	if err != nil {
		return 0, unreadable(err)
	}
	defer db.Close()
	err = db.View(func(tx *bbolt.Tx) error {
		if info.Size() < tx.Size() {
			return fmt.Errorf("is cut short: it has %d of %d bytes", info.Size(), tx.Size())
		}
		if meta := tx.Bucket(etcdschema.Meta.Name()); meta != nil {
			if value := meta.Get(etcdschema.MetaConsistentIndexKeyName); value != nil {
				index = binary.BigEndian.Uint64(value)
			}
		}
		return tx.ForEach(func(_ []byte, b *bbolt.Bucket) error { return b.ForEach(func(_, _ []byte) error { return nil }) })
	})
	return index, err
}

// lastIndex reads the log as a start would. A torn last entry, as a power cut leaves it, is etcd's to repair.
func lastIndex(dir string) (index uint64, err error) {
	defer catch(&err)
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil {
		return 0, unreadable(err)
	} else if len(snapshots) == 0 {
		return 0, errors.New("is empty, or has lost its beginning")
	}
	from := snapshots[len(snapshots)-1]
	log, err := wal.OpenForRead(zap.NewNop(), dir, from)
	if err != nil {
		return 0, unreadable(err)
	}
	defer log.Close()
	_, _, entries, err := log.ReadAll()
	if err != nil {
		return 0, unreadable(err)
	}
	return from.GetIndex() + uint64(len(entries)), nil
}
