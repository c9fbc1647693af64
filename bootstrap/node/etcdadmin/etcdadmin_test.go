package etcdadmin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSnapshotNamesAnAlarm(t *testing.T) {
	// What etcdctl 3.7 prints for a full database.
	const etcdctl = `#!/bin/sh
echo 'https://127.0.0.1:2379 is unhealthy: failed to commit proposal: Active Alarm(s): NOSPACE ' >&2
echo 'Error: unhealthy cluster' >&2
exit 1
`
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "etcdctl"), []byte(etcdctl), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	err := Client{Endpoints: []string{"https://127.0.0.1:2379"}}.Snapshot(t.Context(), filepath.Join(dir, "snapshot"))
	if err == nil || !strings.Contains(err.Error(), "NOSPACE") {
		t.Errorf("got %v", err)
	}
}
