package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
)

func newLabDown(g *labGlobals) *cobra.Command {
	return &cobra.Command{
		Use:   "down",
		Short: "Stop the lab and delete it, with its machines' disks",
		Long: `Stop the lab and delete it, with its machines' disks. It reads no manifest, also cleans up
after a lab that was killed or interrupted, and does nothing where there is none.`,
		Example: "  kiln lab down",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return g.down(cmd.Context(), cmd.ErrOrStderr()) },
	}
}

func (g *labGlobals) down(ctx context.Context, progress io.Writer) error {
	lock, err := supervisor.Lock(ctx, g.stateDir())
	var l *lab.Lab
	if err == nil {
		defer lock.Close()
		l, err = g.find()
	}
	if errors.Is(err, fs.ErrNotExist) {
		fmt.Fprintf(progress, "There is no lab in %s.\n", g.stateDir())
		return lab.Remove(g.stateDir(), nil)
	}
	if err == nil {
		err = supervisor.Halt(l)
	}
	if err == nil {
		err = sweepLab(l)
	}
	if err != nil {
		return err
	}
	return lab.Remove(g.stateDir(), l)
}
