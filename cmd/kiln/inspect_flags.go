package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/inspect"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/source"
	"github.com/kiln/kiln/manifests"
)

// inspectFlags are those of pull that say how to read an image, for inspect and diff.
type inspectFlags struct{ pullFlags }

func (f *inspectFlags) register(cmd *cobra.Command) {
	f.registerReading(cmd)
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print JSON")
}

// with opens the images that the arguments name, each a file or a reference, for as long as use runs.
func (f inspectFlags) with(cmd *cobra.Command, args []string, use func([]*inspect.Image) error) error {
	images, refs := make([]*inspect.Image, len(args)), make([]oci.Reference, len(args))
	var host string
	for i, arg := range args {
		var err error
		if !namesFile(arg) {
			if refs[i], err = oci.ParseReference(arg); err != nil {
				return err
			}
			if host = cmp.Or(host, refs[i].Host); host != refs[i].Host && f.registry.username != "" {
				return manifests.Inputf("--username would send one login to both %s and %s; log in to each with docker login or podman login", host, refs[i].Host)
			}
		}
	}
	if host == "" && (f.key != "" || f.arch != "" || f.registry != registryFlags{}) {
		return manifests.Inputf("%s is a file, which has one architecture, no signature and no registry; leave out their flags", args[0])
	}
	for i, arg := range args {
		if refs[i].Host == "" {
			im, err := inspect.Open(cmd.Context(), arg, os.TempDir())
			if err != nil {
				return err
			}
			defer im.Close()
			images[i], f.arch = im, cmp.Or(f.arch, im.Report.Arch)
		}
	}
	if host == "" {
		return use(images)
	}

	// How much will be fetched is not known ahead, so there is no progress to show.
	stderr, transfer := cmd.ErrOrStderr(), &oci.Transfer{}
	say := func(text string) { fmt.Fprintln(stderr, text) }
	progress := source.Progress{Phase: say, Warn: say, Note: func(string) {}}
	var p pulling
	for i, ref := range refs {
		var err error
		switch {
		case ref.Host == "":
			continue
		case p.ref.Host == "":
			p, err = f.open(cmd, args[i], progress)
		default:
			// The key and the password may have come from standard input, which is read once.
			if ref.Host != p.ref.Host {
				if p.access.Login, err = storedLogin(cmd.Context(), ref.Host); err != nil {
					return err
				}
			}
			p.ref = ref
			err = p.read(cmd, cmp.Or(f.arch, p.Image.Arch), progress)
		}
		if err != nil {
			return err
		}
		p.Transfer = transfer
		if images[i], err = inspect.OpenArtifact(cmd.Context(), p.Image.Config, p.Chunk); err != nil {
			return fmt.Errorf("%s: %w", args[i], err)
		}
		images[i].Report.Origin = &inspect.Origin{Reference: p.ref.String(), Verified: p.key != nil}
	}
	if err := use(images); err != nil {
		return err
	}
	say(fmt.Sprintf("Fetched %.1f MiB", float64(transfer.Stats().Moved)/(1<<20)))
	return nil
}
