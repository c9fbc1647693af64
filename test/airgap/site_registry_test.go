//go:build cluster

package airgap

import (
	"bytes"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kiln/kiln/builder/dist/output"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
	"github.com/kiln/kiln/test/registry"
)

// transferred is what push and pull print with --json.
type transferred struct {
	Reference, Digest, Arch string
	Arches                  []string
	Signed, Verified        bool
	Bytes                   oci.Stats
	Files                   []output.File
}

// client runs kiln against one registry.
type client struct {
	*harness.Project
	t        *testing.T
	registry *registry.Registry
}

// elsewhere is another machine: it has an empty folder and an empty cache.
func elsewhere(t *testing.T, p *harness.Project, r *registry.Registry) client {
	other := p.For(t)
	other.Dir, other.Env = t.TempDir(), []string{"KILN_CACHE=" + t.TempDir()}
	return client{other, t, r}
}

// args puts the registry's flags first, so that the caller's win.
func (c client) args(verb, name string, flags ...string) []string {
	return slices.Concat([]string{verb, c.registry.Host + "/" + name, "--json"}, c.registry.Flags(), flags)
}

// move runs push or pull, which must succeed within the promised memory.
func (c client) move(verb, name string, flags ...string) transferred {
	c.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := c.Command(c.args(verb, name, flags...)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		c.t.Fatalf("kiln %s %s: %v\n%s", verb, name, err, &stderr)
	}
	result := harness.Decode[transferred](c.t, stdout.String())
	peak := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10
	c.t.Logf("%s %s: %s; %d MiB of memory, %.1f s of CPU", verb, name, result.Bytes, peak, (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds())
	if peak >= 300 {
		c.t.Errorf("%s took %d MiB of memory", verb, peak)
	}
	return result
}

// fails wants one message, and nothing written.
func (c client) fails(code int, want, verb, name string, flags ...string) {
	c.t.Helper()
	r := c.Try(c.args(verb, name, flags...)...)
	_, message, _ := strings.Cut("\n"+r.Stderr, "\nkiln: ")
	c.t.Logf("%s", message)
	if r.Code != code || r.Stdout != "" || !strings.Contains(message, want) || strings.Count(message, "\n") != 1 {
		c.t.Errorf("want exit %d and one line with %q, got %d:\n%s%s", code, want, r.Code, r.Stdout, r.Stderr)
	}
	if left, _ := os.ReadDir(c.Path("out")); verb != "push" && len(left) > 0 {
		c.t.Errorf("it left %v", left)
	}
}

// offline runs cosign or skopeo, which must ask no host but loopback.
func offline(t *testing.T, dir, tool string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), need.Tool(t, tool), args...)
	cmd.Dir, cmd.Env = dir, append(harness.Offline(t), "COSIGN_PASSWORD="+keyPassword)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func mustOffline(t *testing.T, dir, tool string, args ...string) string {
	t.Helper()
	out, err := offline(t, dir, tool, args...)
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", tool, args, err, out)
	}
	return out
}

const keyPassword = "öffne dich"

func cosignArgs(r *registry.Registry, args ...string) []string {
	return append(args, "--registry-cacert", r.CAFile, "--registry-username", registry.Username, "--registry-password", registry.Password)
}
