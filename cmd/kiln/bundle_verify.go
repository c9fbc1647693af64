package main

import (
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/dist/bundle"
)

func newBundleVerify() *cobra.Command {
	var (
		f      bundleFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "verify FILE",
		Short: "Check every byte of a bundle, offline, and list what it holds",
		Example: `  kiln bundle verify site.kiln --key cosign.pub
  kiln bundle verify update.kiln --base site.kiln`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := f.verified(cmd, args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			return listBundle(cmd, file, asJSON)
		},
	}
	f.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the bundle's ID and entries as JSON")
	return cmd
}

func listBundle(cmd *cobra.Command, file *bundle.File, asJSON bool) error {
	if asJSON {
		return printJSON(cmd.OutOrStdout(), file)
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KIND\tDIGEST\tNAME")
	for _, e := range file.Entries {
		fmt.Fprintf(table, "%s\t%.19s\t%s\n", e.Kind, e.Digest, e.Name())
	}
	return table.Flush()
}
