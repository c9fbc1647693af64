package vitals

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	ownUnit = "kiln-boot.service"
	// A program keeps crashing once it has done so manyCrashes times within crashMemory.
	manyCrashes = 3
	crashMemory = 15 * time.Minute
	// leastSteady is how long it must then run to count as mended. One whose runs were long needs twice their length.
	leastSteady = 15 * time.Second
	// backingOff is longer than a kubelet takes to restart a container that has crashed only once.
	backingOff = 10 * time.Second
	// settling is how long an add-on may crash for want of the API or the pod network, as after a boot.
	// It outlasts the kubelet's first four restarts.
	settling = 90 * time.Second
	// reread spaces out the reading of a log, whose lines differ by their times alone.
	reread = 30 * time.Second
)

// history is what has been seen of one program.
type history struct {
	state    string
	restarts int
	// since is when the present run was first seen in the present state.
	since   time.Time
	crashes []time.Time
	// longest is the longest run that has ended in one of the crashes.
	longest  time.Duration
	crashing bool
	// troubled is when it first ended since it last ran steadily.
	troubled time.Time

	lastError string
	read      time.Time
}

func (h *history) see(p health.Program) {
	now := time.Now()
	// The agent forgets all with each crash of its own.
	own := h.since.IsZero() && p.Name == ownUnit && p.Restarts >= manyCrashes
	if h.since.IsZero() || p.Restarts < h.restarts || p.State == health.Stopped {
		*h = history{state: h.state, restarts: p.Restarts, since: h.since, crashing: own}
	}
	if h.crashes = slices.DeleteFunc(h.crashes, func(t time.Time) bool { return now.Sub(t) > crashMemory }); len(h.crashes) == 0 {
		h.longest = 0
	}
	if h.troubled.IsZero() && (p.State == health.Ended || p.Restarts > h.restarts) {
		h.troubled = now
	}
	excused := p.Addon && now.Sub(h.troubled) < settling
	if p.State != h.state || p.Restarts != h.restarts {
		// The run before the first crash may have lasted for months.
		if h.state == health.Running && len(h.crashes) > 0 {
			h.longest = max(h.longest, now.Sub(h.since))
		}
		h.crashes = append(h.crashes, slices.Repeat([]time.Time{now}, min(p.Restarts-h.restarts, manyCrashes))...)
		h.crashing = h.crashing || !excused && p.Restarts > h.restarts && len(h.crashes) >= manyCrashes
		h.state, h.restarts, h.since = p.State, p.Restarts, now
	}
	switch lasted := now.Sub(h.since); {
	case p.State == health.Ended && p.Restarts > 0 && lasted >= backingOff && !excused:
		h.crashing = true
	case (p.State == health.Running || p.State == "exited") && lasted >= max(leastSteady, 2*h.longest):
		h.crashing, h.troubled = false, time.Time{}
	}
}

type programWatch struct {
	machine   Machine
	histories map[string]*history
}

func (w *programWatch) look(ctx context.Context, needed []string) (units []protocol.Unit, problems []protocol.Problem, err error) {
	programs, err := w.machine.Programs(ctx, needed)
	histories := map[string]*history{}
	for _, p := range programs {
		h := w.histories[p.Name]
		if h == nil {
			h = &history{}
		}
		histories[p.Name] = h
		h.see(p)
		unit := protocol.Unit{Name: p.Name, State: p.State, Restarts: p.Restarts}
		problem, wrong := w.judge(ctx, p, h, slices.Contains(needed, p.Name))
		if problem.Kind == protocol.ProblemCrash {
			// Its state and its count would make a report of each crash.
			unit = protocol.Unit{Name: p.Name, State: "crashing"}
		}
		// What is wrong comes first, and so outlasts the limit on units.
		if wrong {
			units, problems = slices.Insert(units, len(problems), unit), append(problems, problem)
		} else {
			h.read, units = time.Time{}, append(units, unit)
		}
	}
	w.histories = histories
	return units, problems, err
}

func (w *programWatch) judge(ctx context.Context, p health.Program, h *history, needed bool) (_ protocol.Problem, wrong bool) {
	lastError := func() string {
		if time.Since(h.read) >= reread {
			if h.lastError, h.read = w.machine.LastError(ctx, p), time.Now(); p.Exit != "" {
				h.lastError += " (" + p.Exit + ")"
			}
		}
		return h.lastError
	}
	const reboot = "kiln node reboot " + protocol.ThisNode
	logs := fmt.Sprintf("kiln node logs %s --unit %s shows more", protocol.ThisNode, p.Name)
	problem := protocol.Problem{Kind: protocol.ProblemUnit, Subject: p.Name, Unready: needed}
	switch stopped := needed && !p.Starting && time.Since(h.since) >= interval; {
	case p.State == health.Failed:
		problem.Message = p.Name + " has failed: " + lastError()
		if problem.Remedy = logs + ". Mend the cause, and run " + reboot; !needed {
			problem.Remedy += "; or mask the unit in a layer, if the machine can do without it"
		}
	case p.State == health.Masked && stopped:
		problem.Message, problem.Remedy = p.Name+" is masked", "on the machine, run systemctl unmask "+p.Name+" and start it"
	case p.State == health.Stopped && stopped:
		problem.Message, problem.Remedy = p.Name+" is stopped", "start it on the machine, or run "+reboot
	case h.crashing && p.Addon:
		pod, container, _ := strings.Cut(p.Name, "/")
		problem.Kind, problem.Message = protocol.ProblemCrash, "the system pod "+pod+" keeps crashing: "+lastError()
		problem.Remedy = fmt.Sprintf("kiln node logs %s --unit %s shows more. ", protocol.ThisNode, container) +
			"Mend the cause, with kiln apply if it is a setting; the kubelet tries again within five minutes"
	case h.crashing && p.Container != "":
		_, container, _ := strings.Cut(p.Name, "/")
		problem.Kind, problem.Message = protocol.ProblemCrash, "the static pod's container "+container+" keeps crashing: "+lastError()
		problem.Remedy = "mend the cause, with kiln apply if it is a setting; the kubelet tries again within five minutes"
	case h.crashing:
		problem.Kind, problem.Message = protocol.ProblemCrash, p.Name+" keeps crashing: "+lastError()
		problem.Remedy = logs + ". Mend the cause, with kiln apply if it is a setting; systemd keeps restarting it"
	default:
		return protocol.Problem{}, false
	}
	return problem, true
}
