// Command kiln builds Kubernetes node images and forms clusters from them.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/kiln/kiln/manifests"
)

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends a clean-up that hangs.
	context.AfterFunc(ctx, stop)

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
	fmt.Fprintln(os.Stderr, "kiln:", err)
	if !*started || errors.Is(err, manifests.ErrInput) {
		return 2
	}
	return 1
}
