package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/inspect"
)

func newDiff() *cobra.Command {
	var f inspectFlags
	cmd := &cobra.Command{
		Use:   "diff A B",
		Short: "Say what changed between two images, by component and by file",
		Long: `Say what changed from image A to image B, by component and by file. Each is a file in any format, or is
in a registry, from which only the chunks that describe it or that differ are fetched.

Lines begin with + (added), - (removed) or ~ (changed). The exit code is 0 whether or not they differ.`,
		Example: `  kiln diff old/demo.qcow2 out/demo.qcow2
  kiln diff --key cosign.pub registry.example.com/os/kiln:v1 out/demo.qcow2
  kiln diff --json old/demo.raw out/demo.root.squashfs`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.with(cmd, args, func(images []*inspect.Image) error {
				d, err := inspect.Diff(cmd.Context(), images[0], images[1])
				if err != nil {
					return err
				}
				if f.asJSON {
					return printJSON(cmd.OutOrStdout(), d)
				}
				if len(d.Components)+len(d.Files) == 0 {
					fmt.Fprintln(cmd.ErrOrStderr(), "The images hold the same.")
				}
				return printDifference(cmd.OutOrStdout(), d)
			})
		},
	}
	f.register(cmd)
	return cmd
}

func printDifference(w io.Writer, d inspect.Difference) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, c := range d.Components {
		switch {
		case c.From == "":
			printRow(table, "+ "+c.Kind, c.Name, c.To)
		case c.To == "":
			printRow(table, "- "+c.Kind, c.Name, c.From)
		default:
			printRow(table, "~ "+c.Kind, c.Name, c.From+" -> "+c.To)
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, f := range d.Files {
		switch {
		case f.From == nil:
			printRow(table, "+ "+f.Path)
		case f.To == nil:
			printRow(table, "- "+f.Path)
		default:
			printRow(table, "~ "+f.Path+" ("+fileChanges(f)+")")
		}
	}
	return table.Flush()
}

func fileChanges(f inspect.FileChange) string {
	var changes []string
	if f.Content {
		changes = append(changes, "content")
	}
	facts := func(f *inspect.File) [5]string {
		return [...]string{f.Type, fmt.Sprint(f.Size), f.Mode, fmt.Sprintf("%d:%d", f.UID, f.GID), f.Target}
	}
	from, to := facts(f.From), facts(f.To)
	for i, name := range [...]string{"type", "size", "mode", "owner", "target"} {
		if from[i] != to[i] {
			changes = append(changes, name+" "+from[i]+" -> "+to[i])
		}
	}
	return strings.Join(changes, ", ")
}
