package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// takeTurns changes the machine, or the cluster's own parts, whenever the rendezvous says so.
func (a *agent) takeTurns(ctx context.Context) {
	for over := uint64(0); ctx.Err() == nil; {
		o, err := a.wanted.await(ctx, func(o protocol.DesiredState) bool { return o.ApplyStep != nil && o.ApplyStep.Number != over })
		if err != nil {
			return
		}
		r := protocol.ApplyReport{Number: o.ApplyStep.Number, Manifest: o.ApplyStep.Manifest}
		say := func(doing string) {
			if r.Doing = doing; doing != "" && doing != a.report.get().ApplyStep.Doing {
				slog.Info("changing: " + doing)
			}
			a.report.update(func(report *protocol.Report) { report.ApplyStep = r })
		}
		running := a.orders.get()
		if o.ApplyStep.Shared != nil {
			r.Shared, err = a.changeCluster(ctx, o, say)
		} else if unfit := a.othersUnfit(ctx, running, o); unfit != nil {
			say("waiting, since " + unfit.Error())
			sleep(ctx, probeInterval)
			continue
		} else {
			err = a.changeMachine(ctx, running, change.Adopt(running, o), say)
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			r.Failure = redact(err.Error())
			slog.Warn("changing: " + r.Failure)
		}
		over = r.Number
		say("")
	}
}

// step changes one part.
type step struct {
	part protocol.Part
	// files are written first. A nil one is removed.
	files kubeadm.Files
	// activate has the part run on the files and the orders, and waits until it is healthy.
	activate func(context.Context, protocol.DesiredState) error
}

// changeMachine leaves the machine wholly on the new settings, or wholly on the old.
func (a *agent) changeMachine(ctx context.Context, old, next protocol.DesiredState, say func(string)) error {
	a.changing.Lock()
	defer a.changing.Unlock()
	say("preparing")
	steps, err := a.planSteps(ctx, old, next)
	if err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	before := kubeadm.Files{}
	for _, s := range steps {
		for path := range s.files {
			if before[path], err = os.ReadFile(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	if err := a.memory.remember(func(f *facts) { f.Undo = before }); err != nil {
		return err
	}
	if !next.ApplyStep.Mending && slices.ContainsFunc(steps, func(s step) bool { return s.part == protocol.PartEtcd }) {
		end, err := detourEtcd(context.WithoutCancel(ctx), next)
		if err != nil {
			return errors.Join(err, a.settle(old))
		}
		defer end()
	}
	for i, s := range steps {
		say(change.Describe([]protocol.Part{s.part}))
		if err = placeFiles(s.files); err == nil {
			err = s.activate(ctx, next)
		}
		if ctx.Err() != nil {
			// The next start undoes it.
			return context.Cause(ctx)
		}
		if err != nil {
			say(fmt.Sprintf("undoing the change, since %s failed", s.part))
			return undone(s.part, err, a.undoSteps(ctx, steps[:i+1], before, old))
		}
	}
	if next.Machine.InKubernetes() {
		err = errors.Join(kubeadm.WritePatches(next.Machine), kubeadm.RemoveUnusedFiles(old, next))
	}
	return errors.Join(err, a.settle(next))
}

func undone(part protocol.Part, cause, undoing error) error {
	if undoing != nil {
		return fmt.Errorf("%s %w; and with the old settings back, %w", part, cause, undoing)
	}
	return fmt.Errorf("%s %w; the change was undone", part, cause)
}

func (a *agent) undoSteps(ctx context.Context, steps []step, before kubeadm.Files, old protocol.DesiredState) error {
	var errs []error
	left := protocol.Parts{}
	maps.Copy(left, old.Parts)
	for _, s := range slices.Backward(steps) {
		files := kubeadm.Files{}
		for path := range s.files {
			files[path] = before[path]
		}
		err := placeFiles(files)
		if err == nil {
			err = s.activate(ctx, old)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s %w", s.part, err))
			left[s.part], old.Parts = "", left
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return errors.Join(append(errs, a.settle(old))...)
}

// placeFiles writes a pod's manifest after the files that it names.
func placeFiles(files kubeadm.Files) (err error) {
	// /etc/kubernetes/pki sorts after /etc/kubernetes/manifests.
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(files))) {
		if files[path] != nil {
			_, err = host.WriteFile(path, files[path], 0o600)
		} else if host.Exists(path) {
			err = host.Remove(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// undoInterrupted follows a power cut in a turn. All else comes from the remembered orders, which are the old ones.
func (a *agent) undoInterrupted(ctx context.Context) error {
	files := a.memory.get().Undo
	if len(files) == 0 {
		return nil
	}
	slog.Info("undoing a change that was interrupted")
	if err := placeFiles(files); err != nil {
		return err
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(files)), func(path string) bool { return strings.Contains(path, "/kubelet/") }) {
		if err := host.Systemctl(ctx, "try-restart", kubeletUnit); err != nil {
			return err
		}
	}
	return a.memory.remember(func(f *facts) { f.Undo = nil })
}
