package gobuild

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
)

// ErrToolchain means that the go command cannot get the release of Go that a module names.
var ErrToolchain = errors.New("the go command cannot fetch that release of Go")

// CompileRelease builds one program of a published module to the bytes that a
// checkout of it gives: as the main module, and with the very toolchain that
// its go.mod names. `go install` would put the version into every path. A sum
// that is given vouches for the module in place of the checksum database.
func (t *Tool) CompileRelease(ctx context.Context, job Job, m module.Version, sum string, program Program, arch string) (string, error) {
	dir, err := t.download(ctx, job, m, sum)
	if err != nil {
		return "", fmt.Errorf("fetching %s: %w", m, err)
	}
	data, err := os.ReadFile(filepath.Join(dir, "go.mod"))
	if err != nil {
		return "", err
	}
	goMod, err := modfile.Parse(m.String()+"/go.mod", data, nil)
	if err != nil {
		return "", err
	}
	toolchain := t.version
	if goMod.Toolchain != nil {
		toolchain = goMod.Toolchain.Name
	}
	env := t.target(toolchain, arch)
	if _, err := t.run(ctx, job.Dir, env, job.Count, "version"); err != nil && ctx.Err() == nil {
		return "", fmt.Errorf("%s is compiled with %s, this machine has %s, and %w: %w", m, toolchain, t.version, ErrToolchain, err)
	}
	path, err := t.build(ctx, job, dir, env, program, nil)
	if err != nil {
		return "", fmt.Errorf("compiling %s of %s: %w", program.Name, m, err)
	}
	return path, nil
}

// download returns the module's folder in the module cache.
func (t *Tool) download(ctx context.Context, job Job, m module.Version, sum string) (string, error) {
	env := []string{"GOTOOLCHAIN=local"}
	if sum != "" {
		env = append(env, "GONOSUMDB="+m.Path)
	}
	if err := job.standAlone(); err != nil {
		return "", err
	}
	out, err := t.run(ctx, job.Dir, env, job.Count, "mod", "download", "-json", m.String())
	var got struct{ Dir, Sum, Error string }
	switch unread := json.Unmarshal(out, &got); {
	case got.Error != "":
		return "", errors.New(got.Error)
	case err != nil:
		return "", err
	case unread != nil:
		return "", unread
	case sum != "" && got.Sum != sum:
		return "", fmt.Errorf("its checksum is %s, and must be %s; check the module proxy", got.Sum, sum)
	}
	return got.Dir, nil
}
