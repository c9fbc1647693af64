package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/inspect"
	"github.com/kiln/kiln/builder/osimage"
)

func newInspect() *cobra.Command {
	var asJSON, packages, files bool
	cmd := &cobra.Command{
		Use:   "inspect IMAGE",
		Short: "Say what is in an image, and check its root against its root hash",
		Example: `  kiln inspect out/demo.qcow2
  kiln inspect --packages out/demo.root.squashfs
  kiln inspect --json out/demo.raw | jq -r .disk.rootHash`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			im, err := inspect.Open(cmd.Context(), args[0], os.TempDir())
			if err != nil {
				return err
			}
			defer im.Close()
			out := cmd.OutOrStdout()
			switch {
			case asJSON && files:
				return printJSON(out, im.Files())
			case asJSON && packages:
				return printJSON(out, im.Report.Packages)
			case asJSON:
				return printJSON(out, im.Report)
			}
			table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
			switch {
			case files:
				for _, f := range im.Files() {
					printRow(table, f.Type, f.Mode, fmt.Sprintf("%d:%d", f.UID, f.GID), fmt.Sprint(f.Size), strings.TrimSuffix(f.Path+" -> "+f.Target, " -> "))
				}
			case packages:
				printVersions(table, im.Report.Packages)
			default:
				printImage(table, im.Report)
			}
			return table.Flush()
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&packages, "packages", false, "list the Debian packages")
	cmd.Flags().BoolVar(&files, "files", false, "list the root's files")
	cmd.MarkFlagsMutuallyExclusive("packages", "files")
	return cmd
}

func printImage(w io.Writer, r inspect.Report) {
	mib := func(n int64) string { return fmt.Sprintf("%d MiB", osimage.RoundUp(n, osimage.MiB)/osimage.MiB) }
	printRow(w, "Format", r.Format+", "+mib(r.Size))
	printRow(w, "Architecture", r.Arch)
	printRow(w, "Kubernetes", r.Kubernetes)
	printRow(w, "Kernel", r.Kernel)
	printRow(w, "Packages", fmt.Sprint(len(r.Packages)))
	if d := r.Disk; d != nil {
		printRow(w, "Root hash", d.RootHash+" (verified)")
		printRow(w, "Slot", mib(d.Slot))
		if d.SignedBy == nil {
			printRow(w, "Secure Boot", "not signed")
		} else {
			printRow(w, "Secure Boot", "signed by "+d.SignedBy.Subject+", SHA-256 "+d.SignedBy.SHA256)
		}
		printRow(w, "Command line", d.Cmdline)
		fmt.Fprintln(w, "\nPARTITION\tSTART\tSIZE\tGUID")
		for _, p := range d.Partitions {
			printRow(w, p.Label, mib(p.Start), mib(p.Size), p.GUID)
		}
	}
	fmt.Fprintln(w, "\nCOMPONENT\tVERSION")
	printVersions(w, r.Components)
	fmt.Fprintln(w, "\nCONTAINER IMAGE\tDIGEST")
	for _, image := range r.Images {
		printRow(w, image.Ref, image.Digest)
	}
}

func printVersions(w io.Writer, versions map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		printRow(w, name, versions[name])
	}
}

// printRow quotes any cell that a terminal would not show as text.
func printRow(w io.Writer, cells ...string) {
	for i, cell := range cells {
		if !utf8.ValidString(cell) || strings.ContainsFunc(cell, func(r rune) bool { return !strconv.IsPrint(r) }) {
			cells[i] = strconv.Quote(cell)
		}
	}
	fmt.Fprintln(w, strings.Join(cells, "\t"))
}
