package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source"
)

func newLock(g *globals) *cobra.Command {
	var (
		f      sourceFlags
		how    source.LockOptions
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "lock",
		Short: "Pin every input of the image in kiln.lock",
		Long: `Pin every input of the image in kiln.lock, beside the manifest, and print what changed.

Pins are added and dropped as the manifest requires; only --update moves the others. The lock
holds each program's digest, so with source: go this compiles what the cache lacks.

--update marks the packages that get a security fix from Debian. --dry-run compiles nothing,
so it does not list the digests of programs and of rendered charts.`,
		Example: `  kiln lock
  kiln lock --arch arm64
  kiln lock --update --dry-run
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
			changes, err := source.Lock(cmd.Context(), m.Image, o, how)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), changes)
			}
			for _, change := range changes {
				fmt.Fprintln(cmd.OutOrStdout(), change)
			}
			switch {
			case how.DryRun:
				progress.Phase(previewSummary(changes) + "; " + g.beside(lock.Name) + " is as it was")
			case len(changes) == 0:
				progress.Phase(g.beside(lock.Name) + " is up to date")
			default:
				progress.Phase("Wrote " + g.beside(lock.Name))
			}
			return nil
		},
	}
	f.register(cmd)
	cmd.Flags().StringVar(&how.Arch, "arch", "", "also cover this architecture, amd64 or arm64 (default: those in the lock, or amd64)")
	cmd.Flags().BoolVar(&how.Update, "update", false, "move every pin to the newest that the manifest allows")
	cmd.Flags().BoolVar(&how.DryRun, "dry-run", false, "say what would change; write and compile nothing")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the changes as JSON")
	cmd.MarkFlagsMutuallyExclusive("update", "offline")
	return cmd
}

func previewSummary(changes []lock.Change) string {
	fixes := 0
	for _, c := range changes {
		if c.Security {
			fixes++
		}
	}
	switch {
	case len(changes) == 0:
		return "No version would change"
	case fixes == 0:
		return fmt.Sprintf("%d of the pins would change", len(changes))
	}
	return fmt.Sprintf("%d of the pins would change, %d for security", len(changes), fixes)
}
