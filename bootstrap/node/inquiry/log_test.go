package inquiry

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

// withLog has a journal of two boots, of which the first ended at second 100, and those lines of the API server.
func withLog(t testing.TB, lines string) Logs {
	dir := filepath.Join(t.TempDir(), "kube-system_kube-apiserver-a_1", "kube-apiserver")
	must.Do(os.MkdirAll(dir, 0o700))
	must.Do(os.WriteFile(filepath.Join(dir, "0.log"), []byte(lines), 0o600))
	const journalctl = `case "$*" in *--list-boots*) echo '[{"boot_id": "a", "last_entry": 100000000}, {"boot_id": "b"}]'; esac`
	return Logs{[]string{"sh", "-c", journalctl, "sh"}, filepath.Dir(filepath.Dir(dir))}
}

func lineAt(second int, text string) string {
	return time.Unix(int64(second), 0).UTC().Format(time.RFC3339Nano) + " stderr " + text + "\n"
}

func TestAContainersLogIsReadByBoot(t *testing.T) {
	logs := withLog(t, lineAt(99, "F before")+"\x00\x00"+lineAt(101, "P in two ")+lineAt(102, "F parts")+"garbage\n"+lineAt(103, "F last")+"1970-01-01T00:02:00Z stderr F unfini")
	for want, q := range map[string]protocol.Question{
		"in two parts,last,": {},
		"before,":            {Log: protocol.LogQuery{Previous: true}},
		"last,":              {MaxBytes: 60},
	} {
		q.Log.Unit, q.Log.Lines = "kube-apiserver", 5
		var got string
		for line := range strings.Lines(must.Get(logs.Answer(t.Context(), q)).Text) {
			_, text, _ := strings.Cut(strings.TrimSpace(line), "kube-apiserver: ")
			got += text + ","
		}
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestALongLogComesInPages(t *testing.T) {
	var file, got strings.Builder
	for i := range 3000 {
		file.WriteString(lineAt(101+i, fmt.Sprintf("F %0500d", i)))
	}
	logs, q := withLog(t, file.String()), protocol.Question{Log: protocol.LogQuery{Unit: "kube-apiserver", Lines: 2900}}
	for more := true; more; {
		a := must.Get(logs.Answer(t.Context(), q))
		if got.WriteString(a.Text); len(a.Text) > protocol.MaxAnswer {
			t.Fatalf("a page has %d bytes", len(a.Text))
		}
		more, q.Log.After = a.More, a.Cursor
	}
	if count := strings.Count(got.String(), "\n"); count != 2900 || !strings.HasSuffix(got.String(), "2999\n") {
		t.Errorf("got %d lines", count)
	}
}

func TestAFollowerReadsOnlyTheEnd(t *testing.T) {
	var file strings.Builder
	for i := range 3000 {
		file.WriteString(lineAt(i, fmt.Sprintf("F %0500d", i)))
	}
	path := filepath.Join(t.TempDir(), "0.log")
	must.Do(os.WriteFile(path, []byte(file.String()), 0o600))
	for _, fresh := range []int{0, 1, 500, 2999} {
		seen, read := time.Unix(int64(2999-fresh), 0), 0
		got := readContainerLog(path, "a", seen, func(at time.Time) bool { read++; return at.After(seen) })
		if len(got) != fresh || read > 2*fresh+100 {
			t.Errorf("for %d new lines it read %d, and found %d", fresh, read, len(got))
		}
	}
}

func TestAJournalsMessageMayBeBytes(t *testing.T) {
	e, ok := parseEntry(`{"__CURSOR": "c", "__REALTIME_TIMESTAMP": "1000000", "MESSAGE": [97, 10, 98], "SYSLOG_IDENTIFIER": ["x", "y"], "_PID": "7", "_COMM": null}`)
	if want := "1970-01-01T00:00:01.000Z x[7]: a\n    b\n"; !ok || e.String() != want {
		t.Errorf("got %q", e)
	}
}

func FuzzLines(f *testing.F) {
	f.Add(lineAt(1, "P a") + lineAt(2, "F b"))
	f.Add(`{"__CURSOR": "c", "__REALTIME_TIMESTAMP": "1", "MESSAGE": [[1], "a"]}`)
	path := filepath.Join(f.TempDir(), "0.log")
	f.Fuzz(func(t *testing.T, text string) {
		must.Do(os.WriteFile(path, []byte(text), 0o600))
		entries := readContainerLog(path, "a", time.Time{}, func(time.Time) bool { return true })
		if e, ok := parseEntry(text); ok {
			entries = append(entries, e)
		}
		for _, e := range entries {
			if e.cursor == "" {
				t.Errorf("%q has no cursor", e)
			}
		}
	})
}
