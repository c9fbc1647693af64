package main

import (
	"context"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/dist/bundle"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/manifests"
)

func newBundlePush() *cobra.Command {
	var (
		f        bundleFlags
		registry registryFlags
		asJSON   bool
	)
	cmd := &cobra.Command{
		Use:   "push FILE REGISTRY[/PREFIX]",
		Short: "Load a bundle into the site's registry",
		Long: `Verify a bundle, load it into the site's registry, and print the manifest lines that point nodes at it.

What the registry has is skipped, so a push that was cut short is finished by running it again.`,
		Example: `  kiln bundle push site.kiln registry.site.example/prod --key cosign.pub --ca ca.crt --username me --password-file pw`,
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			to, err := registry.target(cmd, args[1])
			if err != nil {
				return err
			}
			file, key, err := f.open(cmd, args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			progress, done := watchBuild(cmd.ErrOrStderr())
			defer done()
			transfer := watchTransfer(progress)
			image, err := file.Push(cmd.Context(), to, key, transfer, progress.Phase, progress.Warn)
			if err != nil {
				return err
			}
			if to.Access.PlainHTTP, err = lacksTLS(cmd.Context(), to, file); err != nil {
				return err
			}
			registry.plainHTTP = to.Access.PlainHTTP
			progress.Phase(bundleVerdict(file, key))
			progress.Phase("Pushed: " + transfer.Stats().String())
			return siteResult{imageIn(file, to.Prefix, image), to.Prefix, siteRegistries(file, to.Prefix, to.Access), transfer.Stats()}.print(cmd, asJSON, registry, f.key)
		},
	}
	f.register(cmd)
	registry.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the image's reference, the settings and what was moved as JSON")
	return cmd
}

// lacksTLS asks the registry, since one on loopback may lack TLS although no flag says so.
func lacksTLS(ctx context.Context, to bundle.Target, file *bundle.File) (bool, error) {
	inputs, err := to.Open(bundle.InputsRepository)
	if err != nil {
		return false, err
	}
	_, err = inputs.Has(ctx, v1.Descriptor{Digest: file.ID})
	return inputs.PlainHTTP(), err
}

// target reads HOST[/PREFIX].
func (f registryFlags) target(cmd *cobra.Command, prefix string) (bundle.Target, error) {
	prefix = strings.TrimSuffix(prefix, "/")
	ref, err := oci.ParseReference(prefix + "/" + bundle.InputsRepository)
	if err != nil || prefix != strings.ToLower(prefix) {
		return bundle.Target{}, manifests.Inputf("%q is not a place in a registry: write HOST[:PORT][/PREFIX] in lower case, with no https:// and no tag", prefix)
	}
	access, err := f.access(cmd, ref.Host)
	return bundle.Target{Prefix: prefix, Access: access}, err
}
