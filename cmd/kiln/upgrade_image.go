package main

import (
	"cmp"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/operator"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/manifests"
)

// imageFlags say where the image of an upgrade is, and who must have signed it.
type imageFlags struct {
	registry                 registryFlags
	key, signKey, repository string
}

func (f *imageFlags) add(cmd *cobra.Command) {
	f.registry.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.key, "key", "", "have every node refuse an image in a registry that this public key `file` did not sign")
	flags.StringVar(&f.signKey, "sign", "", "sign an image file with this cosign key `file`, for nodes that take only signed images")
	flags.StringVar(&f.repository, "repository", "", "the `REGISTRY/NAME` by which nodes reach the image, if it is another")
}

// namesFile takes what looks like a path for one, so that a slip is not sent to a registry.
func namesFile(arg string) bool {
	_, missing := os.Stat(arg)
	_, noReference := oci.ParseReference(arg)
	return missing == nil || noReference != nil && !strings.ContainsAny(arg, ":@") || strings.HasPrefix(arg, ".")
}

func (f imageFlags) open(cmd *cobra.Command, arg string) (*operator.Image, error) {
	limitMemory()
	if namesFile(arg) {
		return f.openFile(cmd, arg)
	}
	ref, err := oci.ParseReference(arg)
	if err != nil {
		return nil, err
	}
	return f.openRegistry(cmd, ref)
}

func (f imageFlags) openRegistry(cmd *cobra.Command, ref oci.Reference) (*operator.Image, error) {
	if f.signKey != "" {
		return nil, manifests.Inputf("--sign is for an image file; an image in a registry is signed by kiln push --key")
	}
	if other, err := oci.ParseReference(f.repository); f.repository != "" && (err != nil || other.Name() != f.repository) {
		return nil, manifests.Inputf("--repository takes REGISTRY/NAME, with no tag or digest")
	}
	key, err := loadPublicKey(cmd, f.key)
	if err != nil {
		return nil, err
	}
	repository, err := f.registry.open(cmd, ref)
	if err != nil {
		return nil, err
	}
	return operator.OpenRegistryImage(cmd.Context(), repository, ref.Version(), cmp.Or(f.repository, ref.Name()), key)
}

func (f imageFlags) openFile(cmd *cobra.Command, path string) (*operator.Image, error) {
	if f.key != "" || f.repository != "" || f.registry != (registryFlags{}) {
		return nil, manifests.Inputf("%s is a file, which has no signature and no registry; leave out their flags, or sign it with --sign", path)
	}
	key, err := loadPrivateKey(cmd, f.signKey)
	if err != nil {
		return nil, err
	}
	return operator.OpenImageFile(cmd.Context(), path, os.TempDir(), key)
}
