package agent

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// snapshotPath is in a folder of its own, since etcdctl may leave a part beside it.
const snapshotPath = "/var/lib/kiln/snapshot/etcd.db"

// withSnapshotFolder gives use an empty folder for snapshotPath, and deletes it afterwards.
func withSnapshotFolder(use func() error) error {
	dir := filepath.Dir(snapshotPath)
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	return errors.Join(use(), os.RemoveAll(dir))
}

// snapshotSender tries each snapshot once: the operator sees a failure, and can ask again.
type snapshotSender struct {
	link *link

	// with calls use with the path of a new snapshot.
	with func(ctx context.Context, o protocol.DesiredState, use func(path string) error) error
}

func (s snapshotSender) jobs(o protocol.DesiredState) []control.Job {
	if o.Snapshot == "" {
		return nil
	}
	return []control.Job{{ID: "snapshot " + o.Snapshot, Run: func(ctx context.Context) {
		if err := s.with(ctx, o, func(path string) error { return s.send(ctx, o.Snapshot, path) }); err != nil && ctx.Err() == nil {
			slog.Warn("sending a snapshot: " + err.Error())
			_ = s.put(ctx, protocol.Piece{ID: o.Snapshot, Error: err.Error()})
		}
	}}}
}

func (s snapshotSender) send(ctx context.Context, id, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	for offset := int64(0); err == nil && offset < info.Size(); offset += protocol.PieceSize {
		p := protocol.Piece{ID: id, Offset: offset, Size: info.Size(), Data: make([]byte, min(protocol.PieceSize, info.Size()-offset))}
		if _, err = io.ReadFull(file, p.Data); err == nil {
			err = s.put(ctx, p)
		}
	}
	return err
}

func (s snapshotSender) put(ctx context.Context, p protocol.Piece) error {
	return s.link.call(ctx, "sending a snapshot", func(c rendezvous) error { return c.SnapshotPut(ctx, p) })
}

func withSnapshot(ctx context.Context, o protocol.DesiredState, use func(path string) error) error {
	return withSnapshotFolder(func() error {
		if err := etcdFromControlPlane(o, "").Snapshot(ctx, snapshotPath); err != nil {
			return err
		}
		return use(snapshotPath)
	})
}
