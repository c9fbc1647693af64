// Command kiln-rendezvous runs the rendezvous on a control plane. kiln-boot starts it.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/kiln/kiln/bootstrap/hosted"
)

func main() {
	if len(os.Args) > 1 {
		fmt.Fprintln(os.Stderr, "usage: kiln-rendezvous\n\nA control plane starts it by itself, if rendezvous.hosted is set. Elsewhere, run kiln serve.")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := hosted.Run(ctx, hosted.OnThisMachine(slog.New(slog.NewTextHandler(os.Stderr, nil))))
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "kiln-rendezvous:", err)
		os.Exit(1)
	}
}
