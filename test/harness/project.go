package harness

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/manifests"
)

// grace is kept back from the test binary's deadline, at which it would end without cleaning up.
const grace = 90 * time.Second

// Project is a folder with a cluster.yaml in it.
type Project struct {
	Dir string
	// Env is added to kiln's environment.
	Env []string
	// Kiln, if set, is the command line that runs kiln, in place of the source tree's.
	Kiln []string
	t    testing.TB
	ctx  context.Context
}

// New makes a project. It shares its lock and its out folder with all projects
// of the same name, image and Lane, so tests that use it run one at a time or in lanes.
// When the test ends its lab is removed, and must leave nothing behind.
func New(t *testing.T, manifest string) *Project {
	t.Helper()
	if shared == "" {
		t.Fatal("the package's TestMain must be harness.Main")
	}
	// The name is long on purpose: no Unix socket's path could hold it.
	p := &Project{Dir: filepath.Join(t.TempDir(), strings.Repeat("a long path ", 10)+"end"), t: t, ctx: t.Context()}
	if deadline, ok := t.Deadline(); ok {
		ctx, cancel := context.WithDeadline(p.ctx, deadline.Add(-grace))
		p.ctx = ctx
		t.Cleanup(cancel)
	}
	m, err := manifests.Parse("cluster.yaml", []byte(manifest), nil)
	Must(t, err)
	image, err := json.Marshal(m.Image)
	Must(t, err)
	out := filepath.Join(shared, fmt.Sprintf("%s-%s-%.6x", laneOf(t), m.Name, sha256.Sum256(image)))
	Must(t, errors.Join(os.Mkdir(p.Dir, 0o755), os.MkdirAll(out, 0o755), os.Symlink(out, p.Path("out")),
		os.WriteFile(p.Path("cluster.yaml"), []byte(manifest), 0o644)))

	sharedLock := out + ".lock"
	if lock, err := os.ReadFile(sharedLock); err == nil {
		Must(t, os.WriteFile(p.Path("kiln.lock"), lock, 0o644))
	}
	t.Cleanup(func() {
		if lock, err := os.ReadFile(p.Path("kiln.lock")); err == nil && !t.Failed() {
			if err := os.WriteFile(sharedLock, lock, 0o644); err != nil {
				t.Error(err)
			}
		}
		p.Finish()
	})
	return p
}

// At is the project in a folder that the test has made itself. Call Finish if it gets a lab.
func At(t *testing.T, dir string) *Project { return &Project{Dir: dir, t: t, ctx: t.Context()} }

// Finish removes the lab, and first keeps its logs if the test has failed.
func (p *Project) Finish() {
	p.ctx = context.WithoutCancel(p.ctx)
	if p.t.Failed() {
		p.keepLogs()
	}
	p.Down()
}

// For returns the project as a subtest uses it.
func (p *Project) For(t testing.TB) *Project {
	return &Project{Dir: p.Dir, Env: p.Env, Kiln: p.Kiln, t: t, ctx: p.ctx}
}

// Path returns that of a file in the project.
func (p *Project) Path(name ...string) string { return filepath.Join(p.Dir, filepath.Join(name...)) }

// Command returns kiln, to be run in the project's folder.
func (p *Project) Command(args ...string) *exec.Cmd {
	kiln := p.Kiln
	if kiln == nil {
		kiln = []string{Source(p.t, "bin", "kiln")}
	}
	cmd := exec.CommandContext(p.ctx, kiln[0], slices.Concat(kiln[1:], args)...)
	cmd.Dir, cmd.WaitDelay = p.Dir, 10*time.Second
	if len(p.Env) > 0 {
		cmd.Env = append(cmd.Environ(), p.Env...)
	}
	return cmd
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
	// Err is nil for exit code 0, and otherwise holds all of the above.
	Err error
}

// Try runs kiln.
func (p *Project) Try(args ...string) Result {
	var stdout, stderr bytes.Buffer
	cmd := p.Command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	return resultOf(args, cmd, err, stdout.String(), stderr.String())
}

func resultOf(args []string, cmd *exec.Cmd, err error, stdout, stderr string) Result {
	if err != nil {
		err = fmt.Errorf("kiln %s: %w\n%s%s", strings.Join(args, " "), err, stdout, stderr)
	}
	return Result{stdout, stderr, cmd.ProcessState.ExitCode(), err}
}

// Run runs kiln, which must succeed, and returns its standard output.
func (p *Project) Run(args ...string) string {
	p.t.Helper()
	r := p.Try(args...)
	Must(p.t, r.Err)
	return r.Stdout
}

// Decode reads the JSON that a command printed.
func Decode[T any](t testing.TB, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return v
}
