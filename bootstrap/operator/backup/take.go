package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// idlePolls is how many polls may bring nothing, which is what a large etcd has to save its snapshot in.
const idlePolls = 12

// Take writes a backup to path, which appears only once it is whole. It deletes what killed backups have left there.
func Take(ctx context.Context, c *client.Client, ring *keyring.Keyring, to Lock, path string, now time.Time) (Header, error) {
	file, err := createPending(path)
	if err != nil {
		return Header{}, fmt.Errorf("writing the backup: %w", err)
	}
	defer file.Cleanup() //nolint:errcheck // The write's own error matters more.
	b, err := c.Backup(ctx, protocol.BackupRequest{})
	if err != nil {
		return Header{}, err
	}
	keys := b.Keys
	if keys == nil {
		if keys, err = ring.ExportServer(); err != nil {
			return Header{}, err
		}
	}
	removeAbandoned(path, b.Cluster)
	snapshot := &pieces{ctx: ctx, client: c, backup: b}
	if err := snapshot.fetch(); err != nil {
		return Header{}, err
	}
	h := Header{version, b.Cluster, ring.Pin(), b.Kubernetes, now.UTC().Truncate(time.Second), snapshot.size}
	if err := Write(file, to, Contents{h, keys, b.Records}, snapshot); err != nil {
		return h, err
	}
	// This frees the rendezvous' memory sooner. The backup is whole without it.
	_, _ = c.BackupRead(ctx, protocol.Piece{ID: b.ID, Offset: snapshot.size, Size: snapshot.size})
	return h, publish(file, path)
}

// pieces reads a snapshot as the rendezvous relays it.
type pieces struct {
	ctx          context.Context
	client       *client.Client
	backup       protocol.Backup
	offset, size int64
	rest         []byte
}

func (p *pieces) fetch() error {
	for range idlePolls {
		piece, err := p.client.BackupRead(p.ctx, protocol.Piece{ID: p.backup.ID, Offset: p.offset})
		if err != nil {
			return err
		}
		if len(piece.Data) > 0 {
			p.rest, p.size, p.offset = piece.Data, piece.Size, p.offset+int64(len(piece.Data))
			return nil
		}
	}
	return fmt.Errorf("%s has sent nothing for %s; kiln node logs %[1]s may say why", p.backup.Node, idlePolls*protocol.PollWait)
}

func (p *pieces) Read(into []byte) (int, error) {
	if len(p.rest) == 0 {
		if p.offset >= p.size {
			return 0, io.EOF
		}
		if err := p.fetch(); err != nil {
			return 0, err
		}
	}
	n := copy(into, p.rest)
	p.rest = p.rest[n:]
	return n, nil
}

const (
	stamp  = "20060102T150405Z"
	suffix = ".tar.zst.age"
)

// Folder holds a cluster's backups, named by their time.
type Folder struct{ Dir, Cluster string }

// Path is that of a backup taken at a time.
func (f Folder) Path(taken time.Time) string {
	return filepath.Join(f.Dir, f.Cluster+"-"+taken.UTC().Format(stamp)+suffix)
}

// List returns the times of the backups, oldest first. Any other file is none of its business.
func (f Folder) List() ([]time.Time, error) {
	entries, err := os.ReadDir(f.Dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, e := range entries {
		if e.Type().IsRegular() {
			names = append(names, e.Name())
		}
	}
	return f.Times(names), err
}

// Times are those of the backups among the names of files.
func (f Folder) Times(names []string) (times []time.Time) {
	for _, name := range names {
		taken, err := time.Parse(stamp, strings.TrimSuffix(strings.TrimPrefix(name, f.Cluster+"-"), suffix))
		if err == nil && filepath.Base(f.Path(taken)) == name {
			times = append(times, taken)
		}
	}
	return times
}

// Surplus returns the oldest backups that must go for keep to be left, once
// there is one of the time newest. That one stays, whatever the clock has done.
func (f Folder) Surplus(keep int, newest time.Time) (paths []string, err error) {
	times, err := f.List()
	return f.SurplusOf(times, keep, newest), err
}

// SurplusOf is Surplus for the times of backups, oldest first, that are kept elsewhere.
func (f Folder) SurplusOf(times []time.Time, keep int, newest time.Time) (paths []string) {
	for _, taken := range times {
		if f.Path(taken) != f.Path(newest) {
			paths = append(paths, f.Path(taken))
		}
	}
	return paths[:max(len(paths)-(keep-1), 0)]
}
