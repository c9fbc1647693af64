package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// written is what a node needs to come back after a power cut. kubeadm flushes none of it.
var written = []string{Dir, "/var/lib/kubelet/pki", "/var/lib/kubelet/config.yaml", "/var/lib/kubelet/instance-config.yaml", "/var/lib/kubelet/kubeadm-flags.env"}

var phaseLine = regexp.MustCompile(`^\[([a-z-]+)\]`)

// Write places the files, for root alone.
func (f Files) Write() error {
	for path, data := range f {
		if _, err := host.WriteFile(path, data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// Job is one run of kubeadm init or join.
type Job struct {
	// Verb is init or join.
	Verb  string
	Files Files
	Skip  []string
	// Phase is told each phase that kubeadm enters.
	Phase func(string)
}

// Run returns once kubeadm has ended and what it wrote is on the disk.
func (j Job) Run(ctx context.Context) error {
	// An earlier try may have failed on a patch that the manifest has since dropped.
	if err := removeUserPatches(); err != nil {
		return err
	}
	if err := j.Files.Write(); err != nil {
		return err
	}
	args := []string{"kubeadm", j.Verb, "--config", ConfigPath}
	if j.Verb == "init" {
		args = append(args, "--skip-token-print")
	}
	if len(j.Skip) > 0 {
		args = append(args, "--skip-phases", strings.Join(j.Skip, ","))
	}

	flushing, stop := context.WithCancel(ctx)
	defer stop()
	go keepFlushing(flushing)

	var phase string
	_, err := host.Command{Args: args, Line: func(line string) {
		slog.Debug("kubeadm: " + line)
		if m := phaseLine.FindStringSubmatch(line); m != nil && m[1] != phase && m[1] != "patches" && m[1] != j.Verb {
			phase = m[1]
			j.Phase(phase)
		}
	}}.Output(ctx)
	if err != nil {
		return err
	}
	return host.Flush(written...)
}

func removeUserPatches() error {
	stale, _ := filepath.Glob(patchDir + "/*" + userPatch + "*")
	for _, path := range stale {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

// keepFlushing is for a joining control plane: its etcd gets a vote midway, and
// from then on the quorum may depend on these files surviving.
func keepFlushing(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(250 * time.Millisecond):
			// The last flush reports a lasting fault.
			_ = host.Flush(written...)
		}
	}
}

// Reset undoes an init or a join. It neither asks nor changes the cluster, and
// leaves etcd's data for the caller to judge.
func Reset(ctx context.Context) error {
	// With admin.conf, kubeadm would wait on an API server that may be gone.
	if err := os.Remove(AdminConf); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := host.Run(ctx, "kubeadm", "reset", "--force", "--cri-socket", criSocket, "--skip-phases", "remove-etcd-member"); err != nil {
		return err
	}
	// kubeadm only warns when it cannot stop a container, and an API server that
	// lived on would be a second cluster.
	running, err := host.Command{Args: []string{"crictl", "--runtime-endpoint", criSocket, "ps", "--quiet"}}.Output(ctx)
	if n := len(strings.Fields(string(running))); n > 0 {
		return fmt.Errorf("%d containers still run after kubeadm reset", n)
	}
	return err
}
