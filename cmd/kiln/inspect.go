package main

import (
	"fmt"
	"io"
	"maps"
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
	var (
		f               inspectFlags
		packages, files bool
	)
	cmd := &cobra.Command{
		Use:   "inspect IMAGE",
		Short: "Say what is in an image, in a file or in a registry",
		Long: `Say what is in an image, in a file or in a registry.

A file's root is checked against its root hash. From a registry only the chunks that describe the
image are fetched, into the cache (KILN_CACHE), and each is checked against its digest.`,
		Example: `  kiln inspect out/demo.qcow2
  kiln inspect --packages out/demo.root.squashfs
  kiln inspect --key cosign.pub registry.example.com/os/kiln:v1
  kiln inspect --json out/demo.raw | jq -r .disk.rootHash`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.with(cmd, args, func(images []*inspect.Image) error {
				return printInspected(cmd.OutOrStdout(), images[0], f.asJSON, packages, files)
			})
		},
	}
	f.register(cmd)
	cmd.Flags().BoolVar(&packages, "packages", false, "list the Debian packages")
	cmd.Flags().BoolVar(&files, "files", false, "list the root's files")
	cmd.MarkFlagsMutuallyExclusive("packages", "files")
	return cmd
}

func printInspected(out io.Writer, im *inspect.Image, asJSON, packages, files bool) error {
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
}

func printImage(w io.Writer, r inspect.Report) {
	mib := func(n int64) string { return fmt.Sprintf("%d MiB", osimage.RoundUp(n, osimage.MiB)/osimage.MiB) }
	checked := " (verified)"
	if o := r.Origin; o != nil {
		checked = ""
		printRow(w, "Reference", o.Reference)
		if o.Verified {
			printRow(w, "Signature", "verified")
		} else {
			printRow(w, "Signature", "not checked")
		}
	}
	printRow(w, "Format", r.Format+", "+mib(r.Size))
	printRow(w, "Architecture", r.Arch)
	printRow(w, "Kubernetes", r.Kubernetes)
	printRow(w, "Kernel", r.Kernel)
	printRow(w, "Packages", fmt.Sprint(len(r.Packages)))
	if d := r.Disk; d != nil {
		printRow(w, "Root hash", d.RootHash+checked)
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
