package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/dist"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/manifests"
)

type pushFlags struct {
	sourceFlags
	registry        registryFlags
	arches          []string
	key, secureBoot string
}

type pushResult struct {
	// Reference has the tag and the digest.
	Reference string    `json:"reference"`
	Digest    string    `json:"digest"`
	Arches    []string  `json:"arches"`
	Signed    bool      `json:"signed"`
	Bytes     oci.Stats `json:"bytes"`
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

func (g *globals) push(cmd *cobra.Command, target string, f pushFlags) (pushResult, error) {
	ctx := cmd.Context()
	ref, err := oci.ParseReference(target)
	switch {
	case err != nil:
		return pushResult{}, err
	case ref.Digest != "":
		return pushResult{}, manifests.Inputf("push takes a tag, since the digest follows from the image; write %s:TAG", ref.Name())
	case cmd.Flags().Changed("arch") && len(f.arches) == 0:
		return pushResult{}, manifests.Inputf("--arch is empty; give it a value, or leave it out")
	}
	m, err := g.manifest()
	if err != nil {
		return pushResult{}, err
	}
	po := dist.PackOptions{Name: m.Name, Arches: f.arches, Repository: ref.Name()}
	if po.Key, err = loadPrivateKey(cmd, f.key); err != nil {
		return pushResult{}, err
	}
	repository, err := f.registry.open(cmd, ref)
	if err != nil {
		return pushResult{}, err
	}
	limitMemory()
	progress, done := watchBuild(cmd.ErrOrStderr())
	defer done()
	o, err := g.builderOptions(cmd.Context(), m, f.sourceFlags, progress)
	if err == nil {
		po.Signer, err = loadSigner(cmd, f.secureBoot)
	}
	if err != nil {
		return pushResult{}, err
	}
	// This also shows a wrong login or CA before a long build.
	var unusable map[string]string
	if po.Previous, unusable, err = imagesUnder(ctx, repository, ref.Tag, po.Key); err != nil {
		return pushResult{}, err
	}
	packed, err := dist.Pack(ctx, m.Image, o, po)
	if err != nil {
		return pushResult{}, err
	}
	defer packed.Close()
	arches := strings.Join(packed.Arches, " and ")
	for arch, why := range unusable {
		if !strings.Contains(arches, arch) {
			progress.Warn(fmt.Sprintf("the tag's %s image %s and is left out; add %[1]s to --arch to have both", arch, why))
		}
	}

	progress.Phase("Pushing to " + ref.String())
	transfer := watchTransfer(progress)
	if err := cosign.Copy(ctx, transfer, packed.Set, repository, packed.Index, ref.Tag); err != nil {
		return pushResult{}, err
	}
	progress.Phase(fmt.Sprintf("Pushed %s: %s", arches, transfer.Stats()))
	ref.Digest = packed.Index.Digest()
	return pushResult{ref.String(), ref.Digest.String(), packed.Arches, po.Key != nil, transfer.Stats()}, nil
}

// imagesUnder returns the Kiln images that a tag has, and by architecture what is wrong with
// the others: they cannot be read, or key did not sign them and so must not come to vouch for them.
func imagesUnder(ctx context.Context, src oci.Source, tag string, key *cosign.PrivateKey) (images []artifact.Image, unusable map[string]string, err error) {
	doc, err := oci.Get(ctx, src, tag)
	if errors.Is(err, oci.ErrNotFound) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	trusted := key == nil || key.Public.Verify(ctx, src, doc) == nil
	unusable = map[string]string{}
	for _, arch := range []string{"amd64", "arm64"} {
		switch im, err := artifact.Open(ctx, src, doc.Digest().String(), arch, nil); {
		case errors.Is(err, oci.ErrUnavailable):
			return nil, nil, err
		case err != nil && slices.Contains(artifact.Arches(doc), arch):
			unusable[arch] = fmt.Sprintf("cannot be read (%v)", err)
		case err != nil: // Whatever else the tag holds is replaced.
		case trusted:
			images = append(images, im)
		default:
			unusable[arch] = "was not signed with this key"
		}
	}
	return images, unusable, nil
}
