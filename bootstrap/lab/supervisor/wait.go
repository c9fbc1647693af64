package supervisor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// Waiter waits for nodes to be Ready.
type Waiter struct {
	Lab        *lab.Lab
	Rendezvous *client.Client
	Timeout    time.Duration
	// Progress is told each change in where a node stands.
	Progress func(name, text string)
}

// Wait returns once all the nodes are Ready. Without a pod network none can
// be, so there it returns once they have joined.
func (w Waiter) Wait(ctx context.Context, names []string) error {
	m, err := w.Lab.Manifest()
	if err != nil {
		return err
	}
	shown := map[string]string{}
	for deadline := time.Now().Add(w.Timeout); ; {
		states, err := Do(ctx, w.Lab, Request{Verb: List})
		if err != nil {
			return err
		}
		if err := w.checkAlive(states, names); err != nil {
			return err
		}
		asking, cancel := context.WithTimeout(ctx, 10*time.Second)
		status, err := w.Rendezvous.Status(asking, "")
		cancel()

		var behind []string
		for _, state := range states {
			if !slices.Contains(names, state.Name) {
				continue
			}
			text, done := progressOf(state, status, m.Cluster.Network.Plugin)
			if err == nil && shown[state.Name] != text {
				shown[state.Name] = text
				w.Progress(state.Name, text)
			}
			if !done {
				behind = append(behind, state.Name+": "+text)
			}
		}
		switch late := time.Now().After(deadline); {
		case len(behind) == 0:
			return nil
		case late && err != nil:
			return fmt.Errorf("after %s the rendezvous does not answer: %w; see kiln lab console rendezvous", w.Timeout, err)
		case late:
			return fmt.Errorf("not Ready after %s:\n  %s\nkiln status and kiln lab console NAME say more", w.Timeout, strings.Join(behind, "\n  "))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// checkAlive explains a wait that could only time out.
func (w Waiter) checkAlive(states []State, names []string) error {
	for _, s := range states {
		_, isNode := w.Lab.Node(s.Name)
		awaited := slices.Contains(names, s.Name)
		switch {
		case s.Error != "" && (awaited || !isNode):
			return fmt.Errorf("%s died (%s). Its last words:\n%s", s.Name, s.Error, lastLines(w.Lab.ConsolePath(s.Name), 10))
		case awaited && s.Power == Off:
			return fmt.Errorf("%s was powered off; kiln lab start %[1]s powers it on", s.Name)
		}
	}
	return nil
}

func progressOf(machine State, status protocol.Status, plugin manifests.Plugin) (text string, done bool) {
	switch {
	case machine.Power == Paused:
		return "paused", false
	case machine.Partitioned:
		return "partitioned", false
	}
	for _, n := range status.Nodes {
		// What the rendezvous heard before this boot says nothing of it.
		if n.Name != machine.Name || n.Seen.Before(machine.Started) {
			continue
		}
		joined := n.Step == protocol.StepRun && (n.Phase == protocol.PhaseStarting || n.Phase == protocol.PhaseNotReady)
		switch {
		case n.Ready:
			return "Ready", true
		case joined && plugin == manifests.PluginNone:
			return "joined; Ready once you install a pod network", true
		case n.Phase == protocol.PhaseReady:
			return "finishing", false
		}
		return strings.Join(slices.DeleteFunc([]string{string(n.Phase), n.Detail, n.Error}, func(s string) bool { return s == "" }), ": "), false
	}
	for _, a := range status.Applicants {
		if a.Name == machine.Name {
			return "not admitted: " + a.Reason, false
		}
	}
	return "booting", false
}
