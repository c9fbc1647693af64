// Command kiln builds Kubernetes node images and forms clusters from them.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/kiln/kiln/cmd/kiln/internal/display"
	"github.com/kiln/kiln/manifests"
)

func main() { os.Exit(run()) }

// untilInterrupted ends at the first Ctrl-C. A second one ends a clean-up that hangs.
func untilInterrupted() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		// Ctrl-C also ends a pipe's reader, such as tee, and the next message must not end the clean-up.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		signal.Stop(signals)
		cancel()
	}()
	return ctx, cancel
}

func run() int {
	ctx, cancel := untilInterrupted()
	defer cancel()

	root, started := newRoot()
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	} else if !*started {
		err = pointToHelp(cmd, err)
	}
	// An error may quote a node, or its console.
	fmt.Fprintln(os.Stderr, display.TerminalOf(os.Stderr).Paint(display.Bad, "kiln:"), display.Plain(err.Error()))
	if !*started || errors.Is(err, manifests.ErrInput) {
		return 2
	}
	return 1
}
