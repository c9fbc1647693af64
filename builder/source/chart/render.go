package chart

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/addon"
)

// patience ends a template that loops. The largest charts take seconds.
const patience = 2 * time.Minute

// Renderer runs Helm.
type Renderer struct {
	Cache *cache.Cache
	// Program is what gobuild.Helm makes.
	Program tree.Content
	Environ []string
	// Offline skips the check of the values if the chart's schema would download another.
	Offline bool
}

// Render returns the text of the add-on's rendered.yaml. archive is for a chart that is not local.
func (r Renderer) Render(ctx context.Context, f addon.Folder, archive tree.Content, kubernetes string) (string, error) {
	dir, err := r.Cache.TempDir()
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	program, chart := filepath.Join(dir, "helm"), f.LocalChart()
	if err = place(program, r.Program); err == nil && chart == "" {
		chart = filepath.Join(dir, "chart.tgz")
		err = place(chart, archive)
	}
	if err != nil {
		return "", err
	}
	request, err := json.Marshal(struct {
		Chart, Release, Namespace, Kubernetes string
		Values, APIVersions                   []string
		Offline                               bool
	}{chart, f.Name, f.Namespace, kubernetes, f.Values, f.Capabilities, r.Offline})
	if err != nil {
		return "", err
	}
	return f.Render(kubernetes, func() (map[string]string, error) { return r.run(ctx, program, request) })
}

func place(path string, content tree.Content) error {
	data, err := content.ReadAll()
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o700)
}

func (r Renderer) run(ctx context.Context, program string, request []byte) (files map[string]string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, manifests.Inputf("it was not done in %s; look for a loop in its templates", patience))
	defer cancel()
	cmd := exec.CommandContext(ctx, program)
	cmd.Stdin, cmd.Env = bytes.NewReader(request), append(slices.Clone(r.Environ), "TZ=UTC")
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return nil, manifests.Inputf("%s", strings.TrimSpace(string(exit.Stderr)))
	}
	if err != nil {
		return nil, fmt.Errorf("running Helm: %w", err)
	}
	err = json.Unmarshal(out, &files)
	return files, err
}
