package cache

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/must"
)

func files(c *Cache, kind string) []string {
	return must.Get(filepath.Glob(filepath.Join(c.dir, kind, "*")))
}

// step is a build that uses each kind of memo and reads all that it gets.
func step(ctx context.Context, c *Cache) (string, error) {
	number, err := Memo(ctx, c, "k", func() (int, error) { return 42, nil })
	if err != nil {
		return "", err
	}
	blob, err := c.Blob(ctx, "k", func(w io.Writer) error { _, err := io.WriteString(w, "one blob"); return err })
	if err != nil {
		return "", err
	}
	entries, err := c.Entries(ctx, "k", func(store tree.Store) ([]tree.Entry, error) {
		stored, err := store(strings.NewReader("stored"))
		return []tree.Entry{{Path: "/\xff", Content: stored}, {Path: "/b", Content: tree.Bytes([]byte("copied"))}, {Path: "/empty"}}, err
	})
	out := fmt.Sprint(number)
	for _, e := range append(entries, tree.Entry{Content: blob}) {
		text, readErr := e.Content.ReadAll()
		out, err = out+"|"+e.Path+"="+string(text), errors.Join(err, readErr)
	}
	return out, err
}

const stepResult = "42|/\xff=stored|/b=copied|/empty=|=one blob"

func TestAnyDamageMendsItself(t *testing.T) {
	c := must.Get(Open(t.TempDir()))
	build := func(what string) {
		var got string
		err := Mend(func() (err error) { got, err = step(t.Context(), c); return err })
		if err != nil || got != stepResult {
			t.Fatalf("%s: got %q, %v", what, got, err)
		}
	}
	build("first build")
	all := append(files(c, "blobs"), files(c, "memos")...)
	if len(all) != 5 {
		t.Fatalf("expected two blobs and three memos: %v", all)
	}
	for _, name := range all {
		good := must.Get(os.ReadFile(name))
		damaged := [][]byte{nil, good[:len(good)/2], append(bytes.Clone(good), 0), must.Get(os.ReadFile(all[4]))}
		for i := 0; i < len(good); i += 1 + len(good)/16 {
			flipped := bytes.Clone(good)
			flipped[i] ^= 1
			damaged = append(damaged, flipped)
		}
		for i, b := range damaged {
			if err := os.WriteFile(name, b, 0o644); err != nil {
				t.Fatal(err)
			}
			build(fmt.Sprintf("damage %d to %s", i, name))
			if !bytes.Equal(must.Get(os.ReadFile(name)), good) {
				t.Fatalf("damage %d to %s was not mended", i, name)
			}
		}
		_ = os.Remove(name)
		build("without " + name)
	}
}

func TestDamageShowsWithoutReadingToEOF(t *testing.T) {
	c := must.Get(Open(t.TempDir()))
	content := must.Get(c.Put(strings.NewReader("right")))
	_ = os.WriteFile(c.blobPath(content.SHA256), []byte("wrong"), 0o644)
	r := must.Get(content.Open())
	defer r.Close()
	if _, err := io.ReadFull(r, make([]byte, content.Size)); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
	if _, ok := c.Get(content.SHA256); ok {
		t.Error("the damaged blob is still there")
	}
}

func TestConsumeBlamesDamageBeforeTheParser(t *testing.T) {
	c := must.Get(Open(t.TempDir()))
	content, parseErr := must.Get(c.Put(strings.NewReader("right"))), errors.New("bad syntax")
	parse := func(io.Reader) error { return parseErr }
	if err := Consume(content, parse); !errors.Is(err, parseErr) {
		t.Errorf("whole: %v", err)
	}
	_ = os.WriteFile(c.blobPath(content.SHA256), []byte("wrong"), 0o644)
	if err := Consume(content, parse); !errors.Is(err, ErrDamaged) {
		t.Errorf("damaged: %v", err)
	}
}

func TestMendGivesUpOnADiskThatKeepsFailing(t *testing.T) {
	runs := 0
	err := Mend(func() error { runs++; return fmt.Errorf("reading: %w", &damageError{"f"}) })
	if runs != 2 || !strings.Contains(err.Error(), "check the disk") {
		t.Error(runs, err)
	}
}

func TestBuildsAtOnceDoTheWorkOnce(t *testing.T) {
	var (
		dir  = t.TempDir()
		runs atomic.Int32
		wg   sync.WaitGroup
	)
	for range 8 {
		wg.Go(func() {
			got, err := Memo(t.Context(), must.Get(Open(dir)), "k", func() (int32, error) {
				time.Sleep(30 * time.Millisecond)
				return runs.Add(1), nil
			})
			if got != 1 || err != nil {
				t.Error(got, err)
			}
		})
	}
	wg.Wait()
}

func TestFailedStepLeavesNothing(t *testing.T) {
	c, failure := must.Get(Open(t.TempDir())), errors.New("failure")
	_, err := c.Blob(t.Context(), "k", func(w io.Writer) error { _, _ = w.Write(make([]byte, 1<<20)); return failure })
	if left := len(files(c, "tmp")) + len(files(c, "blobs")) + len(files(c, "memos")); !errors.Is(err, failure) || left > 0 {
		t.Error(err, left)
	}
}

func TestSurvivesAKill(t *testing.T) {
	if dir := os.Getenv("KILN_TEST_VICTIM"); dir != "" {
		_, _ = must.Get(Open(dir)).Blob(t.Context(), "k", func(w io.Writer) error {
			_, _ = w.Write(make([]byte, 1<<20))
			fmt.Println("half way")
			time.Sleep(time.Minute)
			return nil
		})
		return
	}
	dir := t.TempDir()
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestSurvivesAKill$")
	victim.Env = append(os.Environ(), "KILN_TEST_VICTIM="+dir)
	out := must.Get(victim.StdoutPipe())
	if err := victim.Start(); err != nil {
		t.Fatal(err)
	}
	must.Get(bufio.NewReader(out).ReadString('\n'))
	c := must.Get(Open(dir))
	impatient, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := step(impatient, c); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the other process's lock did not hold: %v", err)
	}
	_ = victim.Process.Kill()
	_ = victim.Wait()
	if got, err := step(t.Context(), c); got != stepResult {
		t.Error(got, err)
	}

	left, longAgo := files(c, "tmp"), time.Now().Add(-72*time.Hour)
	if len(left) != 1 || os.Chtimes(left[0], longAgo, longAgo) != nil {
		t.Fatal(left)
	}
	if left := files(must.Get(Open(dir)), "tmp"); len(left) > 0 {
		t.Errorf("not swept: %v", left)
	}
}

func TestManyFilesAreOneBlob(t *testing.T) {
	c := must.Get(Open(t.TempDir()))
	must.Get(c.Entries(t.Context(), "k", func(store tree.Store) (entries []tree.Entry, _ error) {
		for i := range 20_000 {
			entries = append(entries, tree.Entry{Path: fmt.Sprint("/", i), Content: must.Get(store(strings.NewReader(fmt.Sprint(i))))})
		}
		return entries, nil
	}))
	entries := must.Get(c.Entries(t.Context(), "k", nil))
	if text := must.Get(entries[12345].Content.ReadAll()); string(text) != "12345" || len(files(c, "blobs")) != 1 {
		t.Errorf("%q, %d blobs", text, len(files(c, "blobs")))
	}
}
