package main

import (
	"cmp"
	"encoding/pem"
	"fmt"
	"io"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/builder/dist/bundle"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/manifests"
)

func newBundle(g *globals) *cobra.Command {
	return group("bundle", "Take a cluster to a site with no internet, in one file",
		newBundleCreate(g), newBundleVerify(), newBundlePush(), newBundleServe(g))
}

// bundleFlags are those of any command that reads a bundle.
type bundleFlags struct {
	key   string
	bases []string
}

func (f *bundleFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.key, "key", "", "refuse a bundle that this public key `file` did not sign")
	cmd.Flags().StringArrayVar(&f.bases, "base", nil, "an earlier bundle `file`, for what --since left out; may be repeated")
}

func (f bundleFlags) open(cmd *cobra.Command, path string) (*bundle.File, *cosign.PublicKey, error) {
	limitMemory()
	key, err := loadPublicKey(cmd, f.key)
	if err != nil {
		return nil, nil, err
	}
	file, err := bundle.Open(path, f.bases...)
	return file, key, err
}

// verified opens a bundle and reads all of it.
func (f bundleFlags) verified(cmd *cobra.Command, path string) (*bundle.File, error) {
	file, key, err := f.open(cmd, path)
	if err != nil {
		return nil, err
	}
	progress, done := watchBuild(cmd.ErrOrStderr())
	defer done()
	progress.Phase("Verifying " + path)
	if err := file.Verify(cmd.Context(), key, watchTransfer(progress)); err != nil {
		file.Close()
		return nil, err
	}
	progress.Phase(bundleVerdict(file, key))
	return file, nil
}

func bundleVerdict(file *bundle.File, key *cosign.PublicKey) string {
	if key == nil {
		return fmt.Sprintf("%s (bundle ID %.19s) is intact; without --key no signature is checked", file.Path, file.ID)
	}
	return fmt.Sprintf("%s (bundle ID %.19s) is intact, and signed by the key", file.Path, file.ID)
}

// imageIn is the reference of the bundle's OS image, below a prefix, with the digest that it was stored under or else its own.
func imageIn(file *bundle.File, prefix string, stored digest.Digest) string {
	for _, e := range file.Entries {
		if e.Kind == bundle.Image {
			return prefix + "/" + e.Name() + "@" + cmp.Or(stored, e.Digest).String()
		}
	}
	return ""
}

// passwordVariable is where the printed settings look for the registry's password.
const passwordVariable = "REGISTRY_PASSWORD"

// siteRegistries are the settings that send nodes to a bundle's content below prefix, and nowhere else.
func siteRegistries(file *bundle.File, prefix string, a oci.Access) map[string]manifests.Registry {
	scheme := "https://"
	if a.PlainHTTP {
		scheme = "http://"
	}
	host, _, _ := strings.Cut(prefix, "/")
	all := file.Mirrors(scheme + prefix)
	own := all[host]
	if own.Insecure = a.PlainHTTP; !own.Insecure {
		own.CA = certificatesIn(a.CA)
	}
	if own.Username = a.Login.Username; own.Username != "" {
		own.Password = manifests.Secret{Env: passwordVariable}
	}
	all[host] = own
	return all
}

// siteResult is what push and serve report.
type siteResult struct {
	Image      string                        `json:"image"`
	From       string                        `json:"from"`
	Registries map[string]manifests.Registry `json:"registries"`
	Bytes      oci.Stats                     `json:"bytes,omitzero"`
}

// print gives whole commands: access is how they reach the registry, and key is the file of --key.
func (r siteResult) print(cmd *cobra.Command, asJSON bool, access registryFlags, key string) error {
	if asJSON {
		return printJSON(cmd.OutOrStdout(), r)
	}
	w := cmd.ErrOrStderr()
	fmt.Fprintf(w, "The image:  kiln pull %s%s%s\nIts inputs: kiln build --from %s%[3]s\n", r.Image, flagWords("key", key), access.words(), r.From)
	if access.username != "" {
		fmt.Fprintf(w, "kiln serve and kiln apply will need %s in their environment.\n", passwordVariable)
	}
	fmt.Fprintln(w, "For the nodes, merge this into cluster.yaml:")
	return printRegistries(cmd.OutOrStdout(), r.Registries)
}

// printRegistries passes through JSON, whose tags name the manifest's keys.
func printRegistries(w io.Writer, all map[string]manifests.Registry) error {
	var text strings.Builder
	if err := printJSON(&text, all); err != nil {
		return err
	}
	var plain map[string]any
	if err := yaml.Unmarshal([]byte(text.String()), &plain); err != nil {
		return err
	}
	enc := yaml.NewEncoder(w)
	enc.SetIndent(2)
	if err := enc.Encode(map[string]map[string]any{"cluster": {"registries": plain}}); err != nil {
		return err
	}
	return enc.Close()
}

// certificatesIn drops all else from a PEM file, which may hold a key too.
func certificatesIn(text []byte) string {
	var kept []byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			kept = append(kept, pem.EncodeToMemory(block)...)
		}
	}
	return string(kept)
}
