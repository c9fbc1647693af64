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
	// Progress is told where the nodes stand, each time that the rendezvous answers.
	Progress func([]NodeProgress)
}

// NodeProgress is how far a node has come on its way to Ready.
type NodeProgress struct {
	Name string
	// State is the node's phase, or what the lab knows better.
	State, Detail, Error string
	Done                 bool
}

func (p NodeProgress) String() string {
	return strings.Join(slices.DeleteFunc([]string{p.State, p.Detail, p.Error}, func(s string) bool { return s == "" }), ": ")
}

// Wait returns once all the nodes are Ready. Without a pod network none can
// be, so there it returns once they have joined.
func (w Waiter) Wait(ctx context.Context, names []string) error {
	m, err := w.Lab.Manifest()
	if err != nil {
		return err
	}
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

		var (
			nodes  []NodeProgress
			behind []string
		)
		for _, state := range states {
			if !slices.Contains(names, state.Name) {
				continue
			}
			p := ProgressOf(state, status, m.Cluster.Network.Plugin)
			if nodes = append(nodes, p); !p.Done {
				behind = append(behind, p.Name+": "+p.String())
			}
		}
		if err == nil {
			w.Progress(nodes)
		}
		switch late := time.Now().After(deadline); {
		case len(behind) == 0:
			return nil
		case late && err != nil && len(w.Lab.Rendezvous) == 0:
			return fmt.Errorf("after %s the rendezvous does not answer: %w; it starts once kiln up has reached all the control planes", w.Timeout, err)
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
			return fmt.Errorf("%s died (%s). The end of its console:\n%s", s.Name, s.Error, lastLines(w.Lab.ConsolePath(s.Name), 10))
		case awaited && s.Power == Off:
			return fmt.Errorf("%s was powered off; kiln lab start %[1]s powers it on", s.Name)
		}
	}
	return nil
}

// ProgressOf combines what the lab and the rendezvous know of a machine.
func ProgressOf(machine State, status protocol.Status, plugin manifests.Plugin) NodeProgress {
	name := machine.Name
	switch {
	case machine.Power == Paused:
		return NodeProgress{Name: name, State: "paused"}
	case machine.Partitioned:
		return NodeProgress{Name: name, State: "partitioned"}
	}
	for _, n := range status.Nodes {
		// What the rendezvous heard before this boot says nothing of it.
		if n.Name != name || n.Seen.Before(machine.Started) {
			continue
		}
		joined := n.Step == protocol.StepRun && (n.Phase == protocol.PhaseStarting || n.Phase == protocol.PhaseNotReady)
		switch {
		case n.Ready:
			return NodeProgress{Name: name, State: "Ready", Done: true}
		case joined && plugin == manifests.PluginNone:
			return NodeProgress{Name: name, State: "joined; Ready once you install a pod network", Done: true}
		case n.Phase == protocol.PhaseReady:
			return NodeProgress{Name: name, State: string(protocol.PhaseStarting)}
		}
		return NodeProgress{Name: name, State: string(n.Phase), Detail: n.Detail, Error: n.Error}
	}
	for _, a := range status.Applicants {
		if a.Name == name {
			return NodeProgress{Name: name, State: "not admitted", Error: a.Reason}
		}
	}
	return NodeProgress{Name: name, State: "booting"}
}
