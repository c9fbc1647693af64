package store

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

const (
	databaseFile = "etcd/member/snap/db"
	logFile      = "etcd/member/wal/0000000000000000-0000000000000000.wal"
	keptRecords  = 40
)

func filesIn(dir string) map[string][]byte {
	files := map[string][]byte{}
	must.Do(fs.WalkDir(os.DirFS(dir), ".", func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			files[path], err = os.ReadFile(filepath.Join(dir, path))
		}
		return err
	}))
	return files
}

// usedStore returns the files of a store that has records. Its log ends soon after its last entry, to keep copies small.
func usedStore(t *testing.T) map[string][]byte {
	c := Config{Dir: t.TempDir()}
	e := must.Get(Open(c))
	term := lead(t, e, "")
	for i := range keptRecords {
		must.Do(term.Write(t.Context(), map[string][]byte{fmt.Sprint(i): bytes.Repeat([]byte("x"), 1000)}))
	}
	e.Close()
	must.Do(os.Truncate(filepath.Join(c.Dir, logFile), 128<<10))
	return filesIn(c.Dir)
}

func storeOf(t *testing.T, files map[string][]byte) Config {
	c := Config{Dir: t.TempDir()}
	for path, data := range files {
		if path = filepath.Join(c.Dir, path); data != nil {
			must.Do(os.MkdirAll(filepath.Dir(path), 0o700))
			must.Do(os.WriteFile(path, data, 0o600))
		}
	}
	return c
}

func TestDamageIsNamedAndNothingIsWritten(t *testing.T) {
	t.Parallel()
	sound := usedStore(t)
	log, database, page := sound[logFile], sound[databaseFile], os.Getpagesize()
	garbled := func(data []byte, from int) []byte {
		return append(bytes.Clone(data[:from]), bytes.Repeat([]byte("garbage!"), (len(data)-from)/8)...)
	}
	type files = map[string][]byte
	for name, c := range map[string]struct {
		changed files
		want    string
	}{
		"no log":                {files{logFile: nil}, "wal is missing"},
		"no log and no layout":  {files{logFile: nil, "layout.json": nil}, "wal is missing"},
		"an empty log":          {files{logFile: {}}, "wal is empty"},
		"a log of zeros":        {files{logFile: make([]byte, len(log))}, "wal is empty"},
		"the start of a log":    {files{logFile: log[:20]}, "wal is "},
		"half a log":            {files{logFile: log[:20000]}, "wal is cut short"},
		"a garbled log":         {files{logFile: garbled(log, 20000)}, "wal is cut short"},
		"no database":           {files{databaseFile: nil}, "db is missing"},
		"an empty database":     {files{databaseFile: {}}, "db is empty"},
		"a database's start":    {files{databaseFile: database[:100]}, "db is cut short"},
		"a database's header":   {files{databaseFile: database[:3*page]}, "db is cut short"},
		"a garbled database":    {files{databaseFile: garbled(database, 2*page)}, "db is cut short or corrupt"},
		"neither":               {files{logFile: nil, databaseFile: nil}, "are missing"},
		"both empty":            {files{logFile: {}, databaseFile: {}}, "db is empty"},
		"an empty layout":       {files{"layout.json": {}}, "layout.json is damaged"},
		"the start of a layout": {files{"layout.json": []byte(`{"ver`)}, "layout.json is damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			damaged := maps.Clone(sound)
			maps.Copy(damaged, c.changed)
			config := storeOf(t, damaged)
			before := filesIn(config.Dir)
			e, err := Open(config)
			if err == nil {
				e.Close()
				t.Fatal("it starts")
			}
			if text := err.Error(); !strings.Contains(text, c.want) || !regexp.MustCompile("kiln restore|delete that file").MatchString(text) {
				t.Errorf("got %v, want %q and a way out", err, c.want)
			}
			if !maps.EqualFunc(before, filesIn(config.Dir), bytes.Equal) {
				t.Error("its files have changed")
			}
		})
	}
}

func TestWhatACrashLeavesIsNoDamage(t *testing.T) {
	t.Parallel()
	files := usedStore(t)
	// A frame that promises 64 bytes, of which 8 were written.
	end := (len(bytes.TrimRight(files[logFile], "\x00")) + 7) / 8 * 8
	files[logFile] = append(files[logFile][:end], "\x40\x00\x00\x00\x00\x00\x00\x00torntorn"...)
	files["layout.json"] = nil
	if got := must.Get(lead(t, open(t, storeOf(t, files)), "").Load(t.Context())); len(got) != keptRecords {
		t.Errorf("after a torn write, %d of %d records came back", len(got), keptRecords)
	}
	lead(t, open(t, storeOf(t, map[string][]byte{databaseFile: {}})), "")
}

func TestADamagedMemberIsToldToRejoin(t *testing.T) {
	t.Parallel()
	c := Config{Dir: t.TempDir(), ID: "test", PeerCA: must.Get(pki.NewAuthority("peers", time.Now(), time.Hour)), Now: time.Now()}
	c.Peers = []string{"https://" + need.Address(), "https://" + need.Address(), "https://" + need.Address()}
	c.Peer = c.Peers[0]
	must.Get(Open(c)).Close()
	must.Do(os.Truncate(filepath.Join(c.Dir, logFile), 0))
	if _, err := Open(c); err == nil || !strings.Contains(err.Error(), "Move that folder away and start this member with --rejoin") {
		t.Fatalf("got %v", err)
	}
}
