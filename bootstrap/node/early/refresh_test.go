package early

import (
	"os"
	"testing"
)

func TestANewImagesFilesWinWhereTheNodeHasNotChangedThem(t *testing.T) {
	state, elsewhere := t.TempDir(), t.TempDir()
	image := func(version string, more ...string) (boot func()) {
		root := newRoot(t)
		for _, path := range append(more, "/var/same", "/var/edited", "/var/chmod", "/opt/linked/file", "/etc/touched", "/etc/edited") {
			write(t, root+path, version)
		}
		return func() {
			must(t, refreshState(state, root, version))
			must(t, prepareState(state, root))
		}
	}
	want := func(files map[string]string) {
		t.Helper()
		for path, want := range files {
			if got := attribute(state + path); got != want {
				t.Errorf("%s holds %q, want %q", path, got, want)
			}
		}
	}
	one, two := image("one", "/var/dropped"), image("two")
	one()
	write(t, state+"/var/edited", "node")
	write(t, state+"/etc/edited", "node")
	write(t, state+"/etc/touched", "one")
	write(t, elsewhere+"/file", "one")
	must(t, os.Chmod(state+"/var/chmod", 0o600))
	must(t, os.RemoveAll(state+"/opt/linked"))
	must(t, os.Symlink(elsewhere, state+"/opt/linked"))
	two()
	want(map[string]string{
		"/var/same": "two", "/var/dropped": "", "/etc/touched": "",
		"/var/edited": "node", "/etc/edited": "node", "/var/chmod": "one", "/opt/linked/file": "one",
	})
	one()
	want(map[string]string{"/var/same": "one", "/var/dropped": "one", "/var/edited": "node"})
}
