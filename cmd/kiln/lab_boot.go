package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/builder/dist/output"
	"github.com/kiln/kiln/builder/format/squashfs"
	"github.com/kiln/kiln/manifests"
)

// boot makes the lab unless it is there, and powers it on. It returns the nodes to wait for.
func (up *labUp) boot(cmd *cobra.Command, drivers []lab.Kind, image output.Result) (*lab.Lab, []string, error) {
	ctx := cmd.Context()
	if err := os.MkdirAll(up.stateDir(), 0o700); err != nil {
		return nil, nil, err
	}
	lock, err := supervisor.Lock(ctx, up.stateDir())
	if err != nil {
		return nil, nil, err
	}
	defer lock.Close()

	for _, file := range image.Files {
		if file.Path == image.Root {
			up.options.RootDigest = file.SHA256.String()
		}
	}
	l, err := up.find()
	if errors.Is(err, fs.ErrNotExist) {
		l, err = up.create(cmd, drivers, image)
		up.made = err == nil
	} else if err == nil {
		err = up.checkSame(cmd, l)
	}
	if err != nil {
		return nil, nil, err
	}
	held, err := l.Resolve(up.hold)
	if err != nil {
		return nil, nil, err
	}
	if err := ensureSupervisor(ctx, l, up.stateDir()); err != nil {
		return nil, nil, err
	}
	names := slices.DeleteFunc(l.Names(), func(name string) bool { return slices.Contains(held, name) })
	_, err = supervisor.Do(ctx, l, supervisor.Request{Verb: supervisor.Start, Names: names})
	return l, slices.DeleteFunc(names, func(name string) bool { _, isNode := l.Node(name); return !isNode }), err
}

func (up *labUp) create(cmd *cobra.Command, drivers []lab.Kind, image output.Result) (*lab.Lab, error) {
	say := func(format string, args ...any) { fmt.Fprintf(cmd.ErrOrStderr(), format+"\n", args...) }
	w := up.options
	w.Platform, w.Image = choosePlatform(cmd.Context(), drivers, image, say)
	if err := cmd.Context().Err(); err != nil {
		return nil, err
	}
	root, err := os.Open(image.Root)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	files, err := squashfs.Open(root)
	if err != nil {
		return nil, err
	}
	entry, ok := files.Follow("/usr/bin/kubectl")
	if !ok {
		return nil, fmt.Errorf("%s holds no kubectl", image.Root)
	}
	kubectl, err := entry.Content.Open()
	if err != nil {
		return nil, err
	}
	defer kubectl.Close()
	w.Kubectl = kubectl

	l, overrides, err := lab.Create(up.stateDir(), w, time.Now())
	if err != nil {
		return nil, err
	}
	if !up.verbose {
		say("The lab overrides %d settings in its copy of the manifest", len(overrides))
		return l, nil
	}
	say("The lab's copy of the manifest, %s, overrides:", l.ManifestPath())
	for _, o := range overrides {
		say("  %s: %s", o.Setting, o.To)
	}
	return l, nil
}

// checkSame refuses to pass an earlier lab off as the one asked for.
func (up *labUp) checkSame(cmd *cobra.Command, l *lab.Lab) error {
	origin, err := up.options.Origin()
	if err != nil {
		return err
	}
	const remedy = "remove it first with kiln lab down"
	if origin != l.Origin {
		return manifests.Inputf("the lab in %s was made from another manifest or image; %s", l.Dir, remedy)
	}
	w := up.options
	for _, flag := range []struct {
		name string
		same bool
	}{
		{"internet", w.Internet == l.Network.Internet}, {"rendezvous", w.Members == len(l.Rendezvous)},
		{"ignition", slices.Equal(w.Ignition, l.Ignition)},
		{"lease", w.Lease == l.Lease}, {"cpus", w.CPUs == l.CPUs}, {"memory", w.MemoryMiB == l.MemoryMiB},
	} {
		if cmd.Flags().Changed(flag.name) && !flag.same {
			return manifests.Inputf("the lab in %s was made with another --%s; %s", l.Dir, flag.name, remedy)
		}
	}
	return nil
}

func ensureSupervisor(ctx context.Context, l *lab.Lab, stateDir string) error {
	if pid, err := supervisor.PID(l); err != nil || pid != 0 {
		return err
	}
	// One that was killed may have left frozen nodes.
	if err := sweepLab(l); err != nil {
		return err
	}
	kiln, err := os.Executable()
	if err != nil {
		return err
	}
	if stateDir, err = filepath.Abs(stateDir); err != nil {
		return err
	}
	return supervisor.Spawn(ctx, l, labNamespaces(l), kiln, "lab", "supervise", "--state", stateDir)
}
