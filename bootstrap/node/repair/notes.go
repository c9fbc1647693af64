// Package repair mends the files that a crash has left empty, cut short or garbled.
//
// What cannot be made again has a spare copy, and the rest is discarded. Each program's files are
// looked at just before it starts. etcd's data and volumes are never read or written.
package repair

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// shownFor is how long a repair stays in the status, unless the machine restarts.
const shownFor = 24 * time.Hour

// Log is a folder of this boot's repairs, through which the programs that make them tell the agent.
type Log string

// Repairs is the machine's Log.
const Repairs Log = "/run/kiln/repairs"

// Note records that a file was damaged in some way, and what was done about it.
func (l Log) Note(path, damage, action string) {
	text := fmt.Sprintf("repaired %s, which was %s: %s", path, damage, action)
	if _, err := host.WriteFile(filepath.Join(string(l), fmt.Sprintf("%.8x", sha256.Sum256([]byte(path)))), []byte(text), 0o600); err != nil {
		slog.Warn(text)
	}
}

// Discard deletes a damaged file that its owner makes again.
func (l Log) Discard(path, damage string) error {
	if err := host.Remove(path); err != nil {
		return err
	}
	l.Note(path, damage, "it was discarded, to be made anew")
	return nil
}

func (l Log) show(status *control.Status) {
	entries := Glob(string(l) + "/[0-9a-f]*")
	for _, path := range entries {
		text, errRead := os.ReadFile(path)
		info, err := os.Stat(path)
		if err != nil || errRead != nil || time.Since(info.ModTime()) > shownFor {
			status.Clear(path)
			continue
		}
		status.Raise(path, protocol.Problem{
			Kind: protocol.ProblemRepair, Notice: true, Message: string(text), Since: info.ModTime().Truncate(time.Second),
			Remedy: "if this happens again, check the disk and whether it honours flushes",
		})
	}
}

// Keeper is the controller that keeps the spare copies fresh and shows the repairs.
type Keeper struct {
	Status *control.Status
	Spares *Spares
}

// Run polls, since a look at a few dozen files costs less than watches on folders that come and go.
func (k Keeper) Run(ctx context.Context) {
	k.Status.Keep(ctx, "keeping spare copies", time.Second, func(context.Context) error {
		k.Spares.Log.show(k.Status)
		return k.Spares.Refresh()
	})
}
