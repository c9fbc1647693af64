package operator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/operator/backup"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

func TestOldBackupsGoOnlyOnceANewOneIsWhole(t *testing.T) {
	f, folder := newFixture(t), backup.Folder{Dir: t.TempDir(), Cluster: "demo"}
	oldest, older := folder.Path(time.Now().Add(-2*time.Hour)), folder.Path(time.Now().Add(-time.Hour))
	must.Do(errors.Join(os.WriteFile(oldest, nil, 0o600), os.WriteFile(older, nil, 0o600)))
	for o, want := range map[BackupOptions][2]bool{
		{Dir: folder.Dir, Keep: 2}: {true, false}, {Dir: folder.Dir, Keep: 3}: {}, {Dir: folder.Dir, Keep: 3, Every: time.Hour}: {true, false}, {File: older}: {false, true},
	} {
		if p := must.Get(f.PlanBackup(t.Context(), o)); [2]bool{p.Deletes, p.Replaces} != want {
			t.Errorf("the plan is %+v", p)
		}
	}

	plan := must.Get(f.PlanBackup(t.Context(), BackupOptions{Dir: folder.Dir, Keep: 2}))
	if _, err := f.Backup(t.Context(), plan, nil, f.report); err == nil || len(must.Get(os.ReadDir(folder.Dir))) != 2 {
		t.Fatalf("a backup for no recipient gave %v, and %v", err, f.events)
	}
	path := must.Get(f.Backup(t.Context(), plan, lock, f.report))
	if left := must.Get(filepath.Glob(filepath.Join(folder.Dir, "*"))); !slices.Equal(left, []string{older, path}) || len(f.events) != 2 || f.events[1] != (BackupDeleted{oldest}) {
		t.Errorf("%q are left, after %v", left, f.events)
	}
}

func TestSchedule(t *testing.T) {
	// By the age of the newest backup, the times of the tries. Each takes ten minutes, and the second fails.
	for age, want := range map[time.Duration]string{
		20 * time.Minute: "[40m0s 1h40m0s 1h51m0s 2h51m0s]",
		5 * time.Hour:    "[0s 1h0m0s 1h11m0s 2h11m0s]",
		-5 * time.Hour:   "[1h0m0s 2h0m0s 2h11m0s]",
	} {
		synctest.Test(t, func(t *testing.T) {
			folder, began, full := backup.Folder{Dir: t.TempDir(), Cluster: "demo"}, time.Now(), errors.New("full")
			must.Do(os.WriteFile(folder.Path(began.Add(-age)), nil, 0o600))
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Hour)
			defer cancel()
			var f fixture
			var tries []time.Duration
			must.Do(schedule(ctx, folder, time.Hour, f.report, func() error {
				tries = append(tries, time.Since(began))
				if time.Sleep(10 * time.Minute); len(tries) == 2 {
					return full
				}
				return nil
			}))
			if fmt.Sprint(tries) != want || !slices.Equal(f.events, []Event{BackupFailed{full, time.Minute}}) {
				t.Errorf("after one of %s ago it tried at %s, with %v", age, tries, f.events)
			}
		})
	}
}

func (f *fixture) backupFile(t *testing.T) BackupFile {
	path := must.Get(f.Backup(t.Context(), must.Get(f.PlanBackup(t.Context(), BackupOptions{Dir: t.TempDir()})), lock, nil))
	return must.Get(OpenBackup(bytes.NewReader(must.Get(os.ReadFile(path))), backup.Key{identity}))
}

func TestRestoreGivesEveryMemberTheSameSeed(t *testing.T) {
	for _, rendezvousOnly := range []bool{false, true} {
		f, fresh := newFixture(t), filepath.Join(t.TempDir(), "fresh")
		from := f.backupFile(t)
		// A rotation after the backup must not be undone.
		must.Do(f.Keyring.SetRenderKey(must.Get(f.Keyring.Server()).RenderKey(7)))
		seeds := 0
		o := RestoreOptions{Folders: []StateFolder{{Dir: fresh}, {Dir: f.Keyring.Dir, HasStore: true}}, RendezvousOnly: rendezvousOnly}
		o.NewSeed = func(_ time.Time, records map[string][]byte, restore *protocol.Restore, generation uint64) (Seed, error) {
			if seeds++; seeds > 1 || string(records["vault"]) != "secret" || (restore == nil) != rendezvousOnly || generation != 7 {
				t.Errorf("seed %d is of %q, %v and generation %d", seeds, records, restore, generation)
			}
			return Seed{Write: func(ring *keyring.Keyring, _ string, stream io.Reader, _ time.Time) (string, error) {
				if ring.Pin() != f.Keyring.Pin() || (stream == nil) != rendezvousOnly || stream != nil && !bytes.Equal(must.Get(io.ReadAll(stream)), snapshot) {
					t.Errorf("%s got other keys or another snapshot", ring.Dir)
				}
				return ring.Dir, nil
			}}, nil
		}
		plan := must.Get(PlanRestore(from, o))
		if _, err := os.Stat(fresh); err == nil || !strings.HasPrefix(plan.Steps[1], "set aside the store in "+f.Keyring.Dir) {
			t.Errorf("planning made the folder, or says %q", plan.Steps)
		}
		must.Do(Restore(plan, f.report))
		if !slices.Equal(f.events, []Event{StoreSetAside{fresh}, StoreSetAside{f.Keyring.Dir}}) {
			t.Errorf("events %v", f.events)
		}
	}
}

func TestRestoreRefusesAnotherClustersFolder(t *testing.T) {
	_, err := PlanRestore(newFixture(t).backupFile(t), RestoreOptions{Folders: []StateFolder{{Dir: newFixture(t).Keyring.Dir}}})
	if !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), "holds other state") {
		t.Errorf("got %v", err)
	}
}

func TestOneBusyFolderKeepsARestoreFromAll(t *testing.T) {
	free, busy := t.TempDir(), errors.New("in use")
	plan := must.Get(PlanRestore(newFixture(t).backupFile(t), RestoreOptions{
		Folders: []StateFolder{{Dir: free}, {Dir: t.TempDir(), Busy: busy}},
		NewSeed: func(time.Time, map[string][]byte, *protocol.Restore, uint64) (Seed, error) { return Seed{}, nil },
	}))
	if err := Restore(plan, nil); !errors.Is(err, busy) || len(must.Get(os.ReadDir(free))) > 0 {
		t.Errorf("got %v, or it wrote into the free one", err)
	}
}
