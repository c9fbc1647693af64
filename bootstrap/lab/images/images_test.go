package images

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// nodes record what they import.
type nodes struct {
	sync.Mutex
	got    map[string]string
	broken string
}

func (n *nodes) take(_ context.Context, node, archive string) error {
	n.Lock()
	defer n.Unlock()
	if strings.Contains(n.broken, node) {
		return errors.New("no space left")
	}
	data, err := os.ReadFile(archive)
	n.got[node] += string(data)
	return err
}

func TestNodesGetWhatTheyMissed(t *testing.T) {
	n := &nodes{got: map[string]string{}}
	s := Store{Dir: filepath.Join(t.TempDir(), "images"), Import: n.take}
	load := func(content, images, on, wantError string) {
		t.Helper()
		_, err := s.Load(t.Context(), strings.Fields(on), func(w io.Writer) ([]string, error) {
			if _, err := io.WriteString(w, content); err != nil || images == "" {
				return nil, errors.New("no image")
			}
			return strings.Fields(images), nil
		})
		if (err == nil) != (wantError == "") || err != nil && !strings.Contains(err.Error(), wantError) {
			t.Fatalf("%s: %v", content, err)
		}
	}
	load("1", "app db", "a b", "")
	load("2", "app", "a", "")
	load("3", "app", "a", "")
	// Neither of these takes the place of the one before.
	load("4", "", "a", "no image")
	n.broken = "a b"
	load("5", "app", "a", "no space left")
	n.broken = "b"
	load("6", "web", "a b", "on b: no space left")

	n.broken = ""
	for range 2 {
		if err := s.CatchUp(t.Context(), []string{"a", "b", "c"}); err != nil {
			t.Fatal(err)
		}
	}
	for node, want := range map[string]string{"a": "1236", "b": "136", "c": "136"} {
		if n.got[node] != want {
			t.Errorf("%s imported %s, want %s", node, n.got[node], want)
		}
	}
	if files, _ := filepath.Glob(filepath.Join(s.Dir, "*.tar")); len(files) != 3 {
		t.Errorf("it keeps %q", files)
	}
}
