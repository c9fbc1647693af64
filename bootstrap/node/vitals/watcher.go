// Package vitals looks at the machine that kiln-boot runs on, and reports its disks,
// programs, addresses and clock, and what is wrong with them. It needs neither the kubelet nor the API.
package vitals

import (
	"context"
	"errors"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	interval = 5 * time.Second
	// patience is for a systemd or a containerd that hangs.
	patience = 20 * time.Second
)

// Machine is what a Watcher looks at.
type Machine interface {
	// Look leaves the units out.
	Look() (protocol.Vitals, error)
	// Programs are the system pods' containers, the units that run or fail, and the needed units.
	Programs(ctx context.Context, needed []string) ([]health.Program, error)
	LastError(context.Context, health.Program) string
}

// Duties are what the machine should be doing at the moment.
type Duties struct {
	// Units must run for it to be ready.
	Units       []string
	TimeServers []string
}

// Watcher keeps the report's vitals, and the problems that follow from them.
type Watcher struct {
	Status  *control.Status
	Duties  func() Duties
	Machine Machine
	// TryState fails as a write to the machine's state would.
	TryState func() error
}

// Run returns when the context ends.
func (w Watcher) Run(ctx context.Context) {
	var raised map[string]protocol.Problem
	var clock clockWatch
	programs := programWatch{machine: w.Machine}
	for ctx.Err() == nil {
		wasReady := isReady(w.Status.Report.Get())
		looking, cancel := context.WithTimeout(ctx, patience)
		duties := w.Duties()
		vitals, errLook := w.Machine.Look()
		units, problems, errPrograms := programs.look(looking, duties.Units)
		cancel()
		if ctx.Err() != nil {
			return
		}
		problems = append(problems, diskProblems(vitals, raised)...)
		problems = append(problems, stateProblems(w.TryState())...)
		problems = append(problems, clock.problems(vitals.Clock, duties.TimeServers)...)

		vitals.Units, vitals.Disks = units[:min(len(units), protocol.MaxUnits)], vitals.Disks[:min(len(vitals.Disks), protocol.MaxDisks)]
		w.Status.Report.Update(func(r *protocol.Report) { r.Vitals = &vitals })
		w.Status.Outcome("looking at the machine", errors.Join(errLook, errPrograms))
		raised = w.replace(raised, problems)

		// Whoever has waited for the machine to be ready should not be shown its early boot.
		pause, cancel := context.WithTimeout(ctx, interval)
		_, _ = w.Status.Report.Await(pause, func(r protocol.Report) bool { return isReady(r) && !wasReady })
		cancel()
	}
}

func isReady(r protocol.Report) bool { return r.Phase == protocol.PhaseReady }

func key(kind protocol.ProblemKind, subject string) string {
	return "vitals " + string(kind) + " " + subject
}

func (w Watcher) replace(old map[string]protocol.Problem, problems []protocol.Problem) map[string]protocol.Problem {
	raised := map[string]protocol.Problem{}
	for _, p := range problems {
		raised[key(p.Kind, p.Subject)] = p
		w.Status.Raise(key(p.Kind, p.Subject), p)
	}
	for k := range old {
		if _, lasts := raised[k]; !lasts {
			w.Status.Clear(k)
		}
	}
	return raised
}
