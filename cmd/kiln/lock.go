package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source"
)

func newLock(g *globals) *cobra.Command {
	var (
		f              sourceFlags
		update, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "lock",
		Short: "Pin every input of the image in kiln.lock",
		Long: `Pin every input of the image in kiln.lock, beside the manifest, and print what changed.

Pins are added and dropped as the manifest requires; only --update moves the others. The lock
holds each program's digest, so with source: go this compiles what the cache lacks.`,
		Example: `  kiln lock
  kiln lock --arch arm64
  kiln lock --update`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			m, err := g.manifest()
			if err != nil {
				return err
			}
			progress, done := watchBuild(cmd.ErrOrStderr())
			defer done()
			o, err := g.builderOptions(cmd.Context(), m, f, progress)
			if err != nil {
				return err
			}
			changes, err := source.Lock(cmd.Context(), m.Image, o, f.arch, update)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), changes)
			}
			for _, change := range changes {
				fmt.Fprintln(cmd.OutOrStdout(), change)
			}
			if len(changes) == 0 {
				progress.Phase(g.beside(lock.Name) + " is up to date")
			} else {
				progress.Phase("Wrote " + g.beside(lock.Name))
			}
			return nil
		},
	}
	f.register(cmd)
	cmd.Flags().StringVar(&f.arch, "arch", "", "also cover this architecture, amd64 or arm64 (default: those in the lock, or amd64)")
	cmd.Flags().BoolVar(&update, "update", false, "move every pin to the newest that the manifest allows")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the changes as JSON")
	cmd.MarkFlagsMutuallyExclusive("update", "offline")
	return cmd
}
