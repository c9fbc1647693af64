package gobuild

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	goversion "go/version"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kiln/kiln/builder/source/meter"
)

// Host is what the go command takes from the machine.
type Host struct {
	// Environ is the environment, as os.Environ gives it.
	Environ []string
	// Roots are further Go installations to try when neither PATH nor GOROOT has one.
	Roots []string
	// Spare holds Go's caches for a user who has no place for them.
	Spare string
	// Offline keeps the go command to its module cache.
	Offline bool
	// Files is the root of the file system, which tells how much memory the compiler may trade for time. It may be nil.
	Files fs.FS
}

// Tool is a go command, cut off from every setting that could change its output.
type Tool struct {
	path    string
	version string
	env     []string
	// collecting and threads are further settings for compiling, and listing for that kind of work.
	collecting, threads, listing []string
}

// ErrNoGo means that the machine has no go command.
var ErrNoGo = errors.New("the go command is not on PATH, in GOROOT or in its usual place")

// kept are the settings that say where modules come from and where work is
// stored. Any other that starts with GO or CGO_ is dropped.
var kept = []string{
	"GOPROXY", "GONOPROXY", "GOSUMDB", "GONOSUMDB", "GOPRIVATE", "GOINSECURE", "GOAUTH", "GOVCS",
	"GOPATH", "GOMODCACHE", "GOCACHE", "GOCACHEPROG", "GOMAXPROCS", "GOMEMLIMIT", "GOGC",
}

// Find locates the go command and reads its settings.
func Find(ctx context.Context, h Host) (*Tool, error) {
	path, ok := h.locate()
	if !ok {
		return nil, ErrNoGo
	}
	t := &Tool{path: path, env: slices.DeleteFunc(slices.Clone(h.Environ), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		ours := strings.HasPrefix(name, "GO") && !strings.HasPrefix(name, "GOOGLE_") || strings.HasPrefix(name, "CGO_")
		return ours && name != "GOENV" && !slices.Contains(kept, name)
	})}
	// The user's `go env -w` file is read this once, for the kept settings alone.
	out, err := t.run(ctx, "/", []string{"GOTOOLCHAIN=local", "GOWORK=off", "GOFLAGS=-mod=readonly", "GO111MODULE=on"}, nil,
		slices.Concat([]string{"env", "-json", "GOVERSION"}, kept)...)
	if err != nil {
		return nil, err
	}
	var settings map[string]string
	if err := json.Unmarshal(out, &settings); err != nil {
		return nil, fmt.Errorf("reading the settings of %s: %w", path, err)
	}
	t.version = release(settings["GOVERSION"])
	if !goversion.IsValid(t.version) || goversion.Compare(t.version, "go1.21.0") < 0 {
		return nil, fmt.Errorf("%s is %q; install a release of Go, 1.21 or later", path, settings["GOVERSION"])
	}
	flags := "GOFLAGS=-mod=readonly"
	for _, name := range []string{"GOPATH", "GOMODCACHE", "GOCACHE"} {
		dir, _, _ := strings.Cut(settings[name], string(filepath.ListSeparator))
		if !filepath.IsAbs(dir) || os.MkdirAll(dir, 0o777) != nil {
			settings[name] = filepath.Join(h.Spare, strings.ToLower(name))
			// Kiln's cache must yield to rm -r.
			flags = "GOFLAGS=-mod=readonly -modcacherw"
		}
	}
	if h.Offline {
		settings["GOPROXY"], settings["GONOPROXY"] = "off", "none"
	}
	for _, name := range kept {
		if settings[name] != "" {
			t.env = append(t.env, name+"="+settings[name])
		}
	}
	t.env = append(t.env, "GOENV=off", "GOWORK=off", "GO111MODULE=on", flags, "CGO_ENABLED=0",
		"GOAMD64=v1", "GOARM64=v8.0", "GOFIPS140=off")
	t.collecting = h.lazyCollection(runtime.GOMAXPROCS(0))
	if h.getenv("GOMAXPROCS") == "" {
		if runtime.GOMAXPROCS(0) == 2 && t.HasRoomForTwo() {
			// Two go commands fill two processors, and a compiler with one thread needs a tenth less of their time.
			t.threads = []string{"GOMAXPROCS=1", flags + " -p=2"}
		}
		// The go command has only as many downloads under way as it has processors.
		t.listing = []string{fmt.Sprint("GOMAXPROCS=", max(runtime.GOMAXPROCS(0), 8))}
	}
	return t, nil
}

// release drops what a distribution or an experiment adds to Go's version.
func release(version string) string {
	version, _, _ = strings.Cut(version, " ")
	version, _, _ = strings.Cut(version, "-")
	return version
}

func (h Host) locate() (string, bool) {
	dirs := filepath.SplitList(h.getenv("PATH"))
	for _, root := range slices.Concat([]string{h.getenv("GOROOT")}, h.Roots) {
		dirs = append(dirs, filepath.Join(root, "bin"))
	}
	for _, dir := range dirs {
		if !filepath.IsAbs(dir) {
			continue
		}
		if path, err := exec.LookPath(filepath.Join(dir, "go")); err == nil {
			return path, true
		}
	}
	return "", false
}

func (h Host) getenv(name string) string {
	for _, pair := range slices.Backward(h.Environ) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

// Version is the installed release, such as go1.26.8.
func (t *Tool) Version() string { return t.version }

// target selects the toolchain and the architecture. The go command fetches
// another toolchain as it does a module, through its proxy and checked.
func (t *Tool) target(toolchain, arch string) []string {
	if toolchain == t.version {
		toolchain = "local"
	}
	system := "linux"
	if other, rest, ok := strings.Cut(arch, "/"); ok {
		system, arch = other, rest
	}
	return []string{"GOTOOLCHAIN=" + toolchain, "GOOS=" + system, "GOARCH=" + arch}
}

// run returns the command's output. What it says of its progress goes to count.
func (t *Tool) run(ctx context.Context, dir string, env []string, count func(meter.Count), args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, t.path, args...)
	cmd.Dir, cmd.Env = dir, slices.Concat(t.env, env, []string{"PWD=" + dir})
	stopWithChildren(cmd)
	cmd.WaitDelay = 5 * time.Second
	var stdout bytes.Buffer
	cmd.Stdout = &stdout
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	complaints := sift(stderr, count)
	if err := cmd.Wait(); err != nil {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return stdout.Bytes(), fmt.Errorf("go %s: %w\n%s", args[0], err, strings.Join(complaints, "\n"))
	}
	return stdout.Bytes(), nil
}

// sift turns lines of progress into counts, and returns the first of the rest.
func sift(r io.Reader, count func(meter.Count)) (complaints []string) {
	const enough = 12
	var modules, packages int64
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		switch line := lines.Text(); {
		case count != nil && strings.HasPrefix(line, "go: downloading "):
			modules++
			count(meter.Count{Done: modules, Unit: meter.Modules})
		case count != nil && line != "" && !strings.ContainsAny(line, " \t:"):
			packages++
			count(meter.Count{Done: packages, Unit: meter.Packages})
		case len(complaints) < enough:
			complaints = append(complaints, "  "+line)
		}
	}
	_, _ = io.Copy(io.Discard, r)
	return complaints
}

// stopWithChildren ends the compilers too when the context does, since the go
// command leaves them running, and writing into a folder about to be removed.
func stopWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
