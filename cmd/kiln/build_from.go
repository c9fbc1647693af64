package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/dist/bundle"
	"github.com/kiln/kiln/builder/source"
	"github.com/kiln/kiln/manifests"
)

// fromFlags choose bundles or a registry as the source of a build's inputs.
type fromFlags struct {
	places   []string
	registry registryFlags
}

func (f *fromFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.places, "from", nil,
		"take the locked inputs from this `bundle`, or from the REGISTRY/PREFIX that one was pushed to; repeat it for a bundle's bases")
	f.registry.register(cmd)
}

// apply sets o.From. Call done after the build.
func (f fromFlags) apply(cmd *cobra.Command, o *source.Options) (done func(), err error) {
	inRegistry := len(f.places) == 1 && namesRegistry(f.places[0])
	switch {
	case !inRegistry && f.registry != registryFlags{}:
		return nil, manifests.Inputf("--ca, --username and --plain-http are for --from with one registry, written HOST:PORT or HOST/PREFIX")
	case len(f.places) == 0:
		return func() {}, nil
	case !inRegistry:
		file, err := bundle.Open(f.places[0], f.places[1:]...)
		if err != nil {
			return nil, err
		}
		o.From = file.BlobSource(o.Cache)
		return file.Close, nil
	case o.Offline:
		return nil, manifests.Inputf("--offline forbids asking the registry %s; leave it out, since --from asks no other server", f.places[0])
	}
	target, err := f.registry.target(cmd, f.places[0])
	if err != nil {
		return nil, err
	}
	inputs, err := target.Open(bundle.InputsRepository)
	o.From = bundle.RegistryBlobSource(o.Cache, inputs, target.Prefix)
	return func() {}, err
}

// namesRegistry wants a port or a prefix, so that a mistyped site.kiln is never looked up as a host.
func namesRegistry(place string) bool {
	host, _, prefixed := strings.Cut(place, "/")
	if _, err := os.Stat(host); err == nil {
		return false
	}
	return strings.Contains(host, ":") || prefixed && (strings.Contains(host, ".") || host == "localhost")
}
