package host

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestMirrorFilesRemovesWhatIsNoLongerWanted(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "d")
	for _, files := range []map[string][]byte{nil, {dir + "/a/x": nil, dir + "/a/y": nil, dir + "/b/x": nil}, {dir + "/a/x": []byte("new")}} {
		if err := MirrorFiles(dir, files); err != nil {
			t.Fatal(err)
		}
	}
	folders, _ := filepath.Glob(dir + "/*")
	left, _ := filepath.Glob(dir + "/*/*")
	if text, _ := os.ReadFile(dir + "/a/x"); string(text) != "new" || len(folders) != 1 || !slices.Equal(left, []string{dir + "/a/x"}) {
		t.Errorf("left %v and %v, with %q", folders, left, text)
	}
}
