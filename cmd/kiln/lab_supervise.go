package main

import (
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
)

func newLabSupervise(g *labGlobals) *cobra.Command {
	return &cobra.Command{
		Use:     "supervise",
		Short:   "Run the background process that kiln lab up starts",
		Example: "  kiln lab supervise --state .kiln",
		Hidden:  true,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			l, err := g.find()
			if err != nil {
				return err
			}
			kiln, err := os.Executable()
			if err != nil {
				return err
			}
			// Nodes have users other than root, who must be able to read what is made for them.
			syscall.Umask(0o022)
			return supervisor.Run(cmd.Context(), l, kiln, func() (lab.Driver, error) { return newLabDriver(l) })
		},
	}
}
