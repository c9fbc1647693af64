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
	"sync"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// applyProgress is the report of one ApplyStep.
type applyProgress struct {
	status *control.Status
	report protocol.ApplyReport
}

func newApplyProgress(status *control.Status, s *protocol.ApplyStep) *applyProgress {
	return &applyProgress{status, protocol.ApplyReport{Number: s.Number, Manifest: s.Manifest}}
}

func (p *applyProgress) say(doing string) {
	if p.report.Doing = doing; doing != "" && doing != p.status.Report.Get().ApplyStep.Doing {
		slog.Info("changing: " + doing)
	}
	p.status.Report.Update(func(r *protocol.Report) { r.ApplyStep = p.report })
}

func (p *applyProgress) end(err error) {
	if err != nil {
		p.report.Failure = control.Redact(err.Error())
		slog.Warn("changing: " + p.report.Failure)
	}
	p.say("")
}

// applier changes the machine's settings whenever the rendezvous says so.
type applier struct {
	status            *control.Status
	memory            *memory
	desired, received desiredInput
	gate              gate
	// changing keeps the other controllers' hands off the files.
	changing *sync.Mutex

	plan   func(ctx context.Context, old, next protocol.DesiredState) ([]step, error)
	detour func(context.Context, protocol.DesiredState) (end func(), err error)
	tidy   func(old, next protocol.DesiredState) error
	settle func(protocol.DesiredState) error
}

func (a applier) Run(ctx context.Context) {
	for over := uint64(0); ctx.Err() == nil; {
		o, err := a.received.Await(ctx, func(o protocol.DesiredState) bool {
			return o.ApplyStep != nil && o.ApplyStep.Shared == nil && o.ApplyStep.Number != over
		})
		if err != nil {
			return
		}
		progress, running := newApplyProgress(a.status, o.ApplyStep), a.desired.Get()
		if err := a.mayRestart(ctx, running, o); err != nil {
			progress.say("waiting, since " + err.Error())
			control.Sleep(ctx, probeInterval)
			continue
		}
		if err = a.changeMachine(ctx, running, change.Adopt(running, o), progress.say); ctx.Err() == nil {
			progress.end(err)
		}
		over = o.ApplyStep.Number
	}
}

func (a applier) mayRestart(ctx context.Context, running, o protocol.DesiredState) error {
	if o.ApplyStep.Mending {
		return nil
	}
	parts := change.Behind(running.Parts, o.Parts)
	return a.gate.restart(ctx, o, outage{apiServer: slices.Contains(parts, protocol.PartAPIServer), etcd: slices.Contains(parts, protocol.PartEtcd)})
}

// step changes one part.
type step struct {
	part protocol.Part
	// files are written first. A nil one is removed.
	files kubeadm.Files
	// activate has the part run on the files and the settings, and waits until it is healthy.
	activate func(context.Context, protocol.DesiredState) error
}

// changeMachine leaves the machine wholly on the new settings, or wholly on the old.
func (a applier) changeMachine(ctx context.Context, old, next protocol.DesiredState, say func(string)) error {
	a.changing.Lock()
	defer a.changing.Unlock()
	say("preparing")
	steps, err := a.plan(ctx, old, next)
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
		end, err := a.detour(context.WithoutCancel(ctx), next)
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
			return health.Undone(string(s.part), err, a.undoSteps(ctx, steps[:i+1], before, old))
		}
	}
	return errors.Join(a.tidy(old, next), a.settle(next))
}

func (a applier) undoSteps(ctx context.Context, steps []step, before kubeadm.Files, old protocol.DesiredState) error {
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

// tidyKubeadm leaves kubeadm's later runs the files of the new settings.
func tidyKubeadm(old, next protocol.DesiredState) error {
	if !next.Machine.InKubernetes() {
		return nil
	}
	return errors.Join(kubeadm.WritePatches(next.Machine), kubeadm.RemoveUnusedFiles(old, next))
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

// undoInterrupted follows a power cut in an ApplyStep. All else comes from the remembered settings, which are the old ones.
func undoInterrupted(ctx context.Context, m *memory, systemctl systemctl) error {
	files := m.Get().Undo
	if len(files) == 0 {
		return nil
	}
	slog.Info("undoing a change that was interrupted")
	if err := placeFiles(files); err != nil {
		return err
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(files)), func(path string) bool { return strings.Contains(path, "/kubelet/") }) {
		if err := systemctl(ctx, "try-restart", kubeletUnit); err != nil {
			return err
		}
	}
	return m.remember(func(f *facts) { f.Undo = nil })
}
