package agent

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/kiln/kiln/bootstrap/client"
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

// sendSnapshots tries each once: the operator sees a failure, and can ask again.
func (a *agent) sendSnapshots(ctx context.Context) {
	for last := ""; ; {
		o, err := a.orders.await(ctx, func(o protocol.DesiredState) bool { return o.Snapshot != "" && o.Snapshot != last })
		if err != nil {
			return
		}
		last = o.Snapshot
		wanted, stop := a.orders.while(ctx, func(now protocol.DesiredState) bool { return now.Snapshot == o.Snapshot }, errors.New("the backup has ended"))
		if err := withSnapshotFolder(func() error { return a.sendSnapshot(wanted, o.Snapshot) }); err != nil && wanted.Err() == nil {
			slog.Warn("sending a snapshot: " + err.Error())
			_ = a.putPiece(wanted, protocol.Piece{ID: o.Snapshot, Error: err.Error()})
		}
		stop()
	}
}

func (a *agent) sendSnapshot(ctx context.Context, id string) error {
	if err := a.etcd("").Snapshot(ctx, snapshotPath); err != nil {
		return err
	}
	file, err := os.Open(snapshotPath)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	for offset := int64(0); err == nil && offset < info.Size(); offset += protocol.PieceSize {
		p := protocol.Piece{ID: id, Offset: offset, Size: info.Size(), Data: make([]byte, min(protocol.PieceSize, info.Size()-offset))}
		if _, err = io.ReadFull(file, p.Data); err == nil {
			err = a.putPiece(ctx, p)
		}
	}
	return err
}

func (a *agent) putPiece(ctx context.Context, p protocol.Piece) error {
	return a.call(ctx, "sending a snapshot", func(c *client.Client) error { return c.SnapshotPut(ctx, p) })
}

// call repeats a request until its answer is definite.
func (a *agent) call(ctx context.Context, task string, request func(*client.Client) error) (answer error) {
	if err := a.until(ctx, task, func(context.Context) error {
		c, err := a.client()
		if err != nil {
			return err
		}
		if answer = request(c); protocol.CodeOf(answer) == protocol.CodeRetry || protocol.CodeOf(answer) == protocol.CodeEnrolAgain {
			return answer
		}
		return nil
	}); err != nil {
		return err
	}
	return answer
}
