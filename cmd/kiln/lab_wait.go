package main

import (
	"cmp"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
	"github.com/kiln/kiln/manifests"
)

// waitFlags are those that lab up and lab add share.
type waitFlags struct {
	timeout time.Duration
	noWait  bool
}

func (f *waitFlags) register(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&f.timeout, "timeout", 0, "how long the nodes may take to be Ready (default 10m, or 1h under emulation)")
	cmd.Flags().BoolVar(&f.noWait, "no-wait", false, "return once the machines are powered on")
	cmd.MarkFlagsMutuallyExclusive("timeout", "no-wait")
}

func (f waitFlags) check() error {
	if f.timeout < 0 {
		return manifests.Inputf("--timeout is negative; give a time such as 10m")
	}
	return nil
}

// wait shows each node's state until all are Ready.
func (f waitFlags) wait(cmd *cobra.Command, l *lab.Lab, names []string) error {
	if f.noWait || len(names) == 0 {
		return nil
	}
	o, err := connectLab(l)
	if err != nil {
		return err
	}
	defer o.Close()
	show, done := watchNodes(cmd.ErrOrStderr())
	defer done()
	return supervisor.Waiter{Lab: l, Rendezvous: o.Rendezvous, Timeout: f.patience(l), Progress: show}.Wait(cmd.Context(), names)
}

func (f waitFlags) patience(l *lab.Lab) time.Duration {
	if l.Platform.Emulated() {
		return cmp.Or(f.timeout, time.Hour)
	}
	return cmp.Or(f.timeout, 10*time.Minute)
}

// watchNodes returns the hook for a wait, and the function that ends the watch.
func watchNodes(w io.Writer) (func([]supervisor.NodeProgress), func()) {
	board := display.On(w).Board(time.Minute)
	return func(nodes []supervisor.NodeProgress) {
		var rows []display.Row
		for _, n := range nodes {
			rows = append(rows, nodeRow(n))
		}
		board.Show(rows)
	}, board.Close
}

func nodeRow(n supervisor.NodeProgress) display.Row {
	row := display.Row{Name: n.Name, State: n.State, Detail: n.Detail, Problem: n.Error, Done: n.Done}
	switch protocol.Phase(n.State) {
	case protocol.PhaseInit:
		row.State = "running kubeadm init"
	case protocol.PhaseJoining:
		row.State = "joining the cluster"
	case protocol.PhaseEnrolled, protocol.PhaseWaiting:
		// What it waits for says it all.
		row.State, row.Detail, row.Minor = cmp.Or(n.Detail, n.State), "", true
	case protocol.PhasePreparing, protocol.PhaseStarting:
		row.Minor = true
	default:
	}
	return row
}
