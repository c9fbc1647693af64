package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/dist"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/manifests"
)

type pushFlags struct {
	sourceFlags
	registry        registryFlags
	arches          []string
	key, secureBoot string
}

func newPush(g *globals) *cobra.Command {
	var (
		f      pushFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "push REF",
		Short: "Build the image and put it into a registry",
		Long: `Build the image as kiln build does, put it into a registry with its lock, SBOM and provenance,
and print its reference with the digest.

Only the chunks that the registry lacks are sent, and the tag moves last.`,
		Example: `  kiln push registry.example.com/os/kiln:v1
  kiln push --arch amd64,arm64 --key cosign.key registry.example.com/os/kiln:v1
  kiln push --ca ca.crt --username ci --password-file - 192.0.2.5:5000/kiln:v1`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := g.push(cmd, args[0], f)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), result)
			}
			fmt.Fprintln(cmd.OutOrStdout(), result.Reference)
			return nil
		},
	}
	f.register(cmd)
	f.registry.register(cmd)
	flags := cmd.Flags()
	flags.StringSliceVar(&f.arches, "arch", nil, "amd64, arm64 or both (default: those in the lock, or amd64)")
	flags.BoolVar(&f.locked, "locked", false, "refuse to change kiln.lock")
	flags.StringVar(&f.key, "key", "", "sign with this cosign key `file`; its password is asked for, or is COSIGN_PASSWORD")
	flags.StringVar(&f.secureBoot, "secure-boot", "", "sign for Secure Boot with db.key and db.crt in this `folder`")
	flags.BoolVar(&asJSON, "json", false, "print the reference and what was moved as JSON")
	return cmd
}

func (g *globals) push(cmd *cobra.Command, target string, f pushFlags) (dist.Pushed, error) {
	ctx := cmd.Context()
	ref, err := oci.ParseReference(target)
	switch {
	case err != nil:
		return dist.Pushed{}, err
	case ref.Digest != "":
		return dist.Pushed{}, manifests.Inputf("push takes a tag, since the digest follows from the image; write %s:TAG", ref.Name())
	case cmd.Flags().Changed("arch") && len(f.arches) == 0:
		return dist.Pushed{}, manifests.Inputf("--arch is empty; give it a value, or leave it out")
	}
	m, err := g.manifest()
	if err != nil {
		return dist.Pushed{}, err
	}
	po := dist.PackOptions{Name: m.Name, Arches: f.arches}
	if po.Key, err = loadPrivateKey(cmd, f.key); err != nil {
		return dist.Pushed{}, err
	}
	repository, err := f.registry.open(cmd, ref)
	if err != nil {
		return dist.Pushed{}, err
	}
	limitMemory()
	progress, done := watchBuild(cmd.ErrOrStderr())
	defer done()
	o, err := g.builderOptions(cmd.Context(), m, f.sourceFlags, progress)
	if err == nil {
		po.Signer, err = loadSigner(cmd, f.secureBoot)
	}
	if err != nil {
		return dist.Pushed{}, err
	}
	return dist.Push(ctx, m.Image, o, po, repository, ref, watchTransfer(progress))
}
