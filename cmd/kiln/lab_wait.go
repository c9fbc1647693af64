package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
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

// wait shows each node's phases until all are Ready.
func (f waitFlags) wait(cmd *cobra.Command, l *lab.Lab, names []string) error {
	if f.noWait || len(names) == 0 {
		return nil
	}
	started := time.Now()
	o, err := connectLab(l)
	if err != nil {
		return err
	}
	defer o.Close()
	if f.timeout == 0 {
		if f.timeout = 10 * time.Minute; l.Platform.Emulated() {
			f.timeout = time.Hour
		}
	}
	width := len(slices.MaxFunc(names, func(a, b string) int { return len(a) - len(b) }))
	return supervisor.Waiter{Lab: l, Rendezvous: o.Rendezvous, Timeout: f.timeout, Progress: func(name, text string) {
		fmt.Fprintf(cmd.ErrOrStderr(), "%4.0fs  %-*s  %s\n", time.Since(started).Seconds(), width, name, text)
	}}.Wait(cmd.Context(), names)
}
