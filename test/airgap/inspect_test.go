//go:build cluster

package airgap

import (
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/inspect"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/registry"
)

// inspectsInPlace follows movesLittle: v2 differs from v1 in /etc/motd, and is what was built last.
func inspectsInPlace(p pushed) {
	t, r := p.t, p.registry
	v1, v2, built := r.Host+"/os/kiln:v1", r.Host+"/os/kiln:v2", p.Path("out", "demo.raw")
	password, err := os.ReadFile(r.PasswordFile)
	harness.Must(t, err)
	// Each run has an empty cache, and its password on standard input.
	run := func(args ...string) string {
		t.Helper()
		cmd := elsewhere(t, p.Project, r).Command(slices.Concat(args, r.Flags(), []string{"--json", "--key", p.public, "--password-file", "-"})...)
		var out, complaints strings.Builder
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(string(password)), &out, &complaints
		moved := r.Traffic(func() { err = cmd.Run() })
		if t.Logf("%s: %.1f of %.1f MiB", args, float64(moved)/(1<<20), float64(p.Bytes.Total)/(1<<20)); err != nil || 5*moved > p.Bytes.Total {
			t.Fatalf("%v\n%s", err, &complaints)
		}
		return out.String()
	}

	got, want := harness.Decode[inspect.Report](t, run("inspect", v2)), harness.Decode[inspect.Report](t, p.Run("inspect", "--json", built))
	if o := got.Origin; o == nil || !o.Verified || !strings.HasPrefix(o.Reference, v2+"@sha256:") {
		t.Errorf("its origin is %+v", o)
	}
	if got.Format, got.Origin = want.Format, nil; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	for _, other := range []string{v2, built} {
		if d := harness.Decode[inspect.Difference](t, run("diff", v1, other)); len(d.Files) != 1 || d.Files[0].Path != "/etc/motd" {
			t.Errorf("against %s: %+v", other, d)
		}
	}

	c := elsewhere(t, p.Project, r)
	_, stranger := registry.Key(t)
	c.fails(1, "another key signed it", "inspect", "os/kiln:v1", "--key", stranger)
	c.fails(2, "was not found", "diff", "os/kiln:v1", r.Host+"/os/kiln:v3")
	c.fails(2, "has amd64 and not arm64", "inspect", "os/kiln:v1", "--arch", "arm64")
	r.KillAfter(4 << 20)
	elsewhere(t, p.Project, r).fails(1, "is not available", "inspect", "os/kiln:v1")
	r.Restart()
}
