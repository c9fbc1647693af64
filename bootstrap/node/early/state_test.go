package early

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
}

func newRoot(t *testing.T) string {
	root := t.TempDir()
	for _, dir := range stateFolders {
		must(t, os.Mkdir(filepath.Join(root, dir), 0o755))
	}
	return root
}

func TestStateGainsWhatIsMissingAndKeepsTheRest(t *testing.T) {
	root, state, elsewhere := newRoot(t), t.TempDir(), t.TempDir()
	write(t, root+"/var/lib/a/file", "image 1")
	must(t, os.Mkdir(root+"/var/tmp", 0o700))
	must(t, os.Chmod(root+"/var/tmp", 0o777|fs.ModeSticky))
	must(t, os.Symlink("../run", root+"/var/run"))
	must(t, prepareState(state, root))

	if info, err := os.Stat(state + "/var/tmp"); err != nil || info.Mode() != fs.ModeDir|fs.ModeSticky|0o777 {
		t.Errorf("/var/tmp: %v, %v", info, err)
	}
	if target, _ := os.Readlink(state + "/var/run"); target != "../run" {
		t.Errorf("/var/run leads to %q", target)
	}

	write(t, state+"/var/lib/a/file", "the node's")
	write(t, state+"/staging/next/half", "left by a power cut")
	must(t, os.Symlink(elsewhere, state+"/opt/linked"))
	write(t, root+"/var/lib/a/new", "image 2")
	write(t, root+"/opt/linked/file", "image 2")
	must(t, prepareState(state, root))
	for path, want := range map[string]string{
		state + "/var/lib/a/file": "the node's", state + "/var/lib/a/new": "image 2",
		state + "/staging/next/half": "", elsewhere + "/file": "",
	} {
		if got := attribute(path); got != want {
			t.Errorf("%s holds %q, want %q", path, got, want)
		}
	}
}

func TestMachineID(t *testing.T) {
	root, state := newRoot(t), t.TempDir()
	boot := func(state string) string {
		must(t, prepareState(state, root))
		return attribute(state + "/etc/machine-id")
	}
	id := boot(state)
	if !regexp.MustCompile(`^[0-9a-f]{32}$`).MatchString(id) {
		t.Fatalf("the id is %q", id)
	}
	if boot(state) != id || boot(t.TempDir()) == id {
		t.Error("the id must last, and be the machine's own")
	}
	must(t, os.Remove(state+"/etc/machine-id"))
	write(t, state+"/etc/machine-id", "uninitialized\n")
	if again := boot(state); again == id || len(again) != 32 {
		t.Errorf("after a reset the id is %q", again)
	}
}

func TestNewerStateIsRefusedUntouched(t *testing.T) {
	state := t.TempDir()
	write(t, state+"/version", "2\n")
	wantError(t, prepareState(state, newRoot(t)), "format 2 and this image knows up to 1")
	if names, _ := os.ReadDir(state); len(names) != 1 {
		t.Errorf("the state now holds %v", names)
	}
}
