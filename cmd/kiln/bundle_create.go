package main

import (
	"cmp"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/dist"
	"github.com/kiln/kiln/builder/dist/bundle"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/source/registry"
	"github.com/kiln/kiln/manifests"
)

type bundleCreate struct {
	*globals
	sourceFlags
	options                              dist.BundleOptions
	output, since, list, key, secureBoot string
	asJSON                               bool
}

func newBundleCreate(g *globals) *cobra.Command {
	c := bundleCreate{globals: g}
	cmd := &cobra.Command{
		Use:   "create -o FILE",
		Short: "Write the image, its inputs, container images and kiln itself to one file",
		Long: `Build the image, and write it to one file with every locked input, the manifest, the container images
and the kiln programs. At the site, tar takes the programs and the manifest out:

  tar -xf FILE bin project.tar && tar -xf project.tar`,
		Example: `  kiln bundle create -o site.kiln --key cosign.key --image docker.io/library/nginx:1.29
  kiln bundle create -o update.kiln --key cosign.key --images images.txt --since site.kiln`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd) },
	}
	c.register(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&c.output, "output", "o", "", "the `file` to write")
	flags.StringVar(&c.since, "since", "", "leave out what this earlier bundle `file` brought")
	flags.StringArrayVar(&c.options.Images, "image", nil, "a further container image or OCI chart, by its `reference`; may be repeated")
	flags.StringVar(&c.list, "images", "", "a `file` of further references, one a line, or - for standard input")
	flags.StringSliceVar(&c.options.Arches, "arch", nil, "amd64, arm64 or both (default: those in the lock)")
	flags.StringVar(&c.options.Tag, "tag", "latest", "the image's `tag`")
	flags.StringVar(&c.key, "key", "", "sign the bundle and the image with this private key `file`")
	flags.StringVar(&c.options.Kiln, "kiln", "", "the kiln `program` for the site's machine, of this release (default: this one)")
	flags.BoolVar(&c.locked, "locked", false, "refuse to change kiln.lock")
	flags.StringVar(&c.secureBoot, "secure-boot", "", "sign for Secure Boot with db.key and db.crt in this `folder`")
	flags.BoolVar(&c.asJSON, "json", false, "print the bundle's ID and entries as JSON")
	_ = cmd.MarkFlagRequired("output") // It is defined above.
	return cmd
}

func (c bundleCreate) run(cmd *cobra.Command) (err error) {
	limitMemory()
	if err := c.checkUsage(cmd); err != nil {
		return err
	}
	b := c.options
	if c.since != "" {
		if b.Since, err = bundle.Open(c.since); err != nil {
			return fmt.Errorf("--since: %w", err)
		}
		defer b.Since.Close()
	}
	if b.Images, err = c.images(cmd); err != nil {
		return err
	}
	m, err := c.manifest()
	if err != nil {
		return err
	}
	// The site must get the manifest that was built, and its comments if that can be.
	if b.Name = m.Name; len(c.sets) > 0 {
		b.Manifest, err = manifests.YAML(m)
	} else {
		b.Manifest, err = os.ReadFile(c.file)
	}
	if err != nil {
		return err
	}
	if b.Key, err = loadPrivateKey(cmd, c.key); err != nil {
		return err
	}
	progress, done := watchBuild(cmd.ErrOrStderr())
	defer done()
	o, err := c.builderOptions(cmd.Context(), m, c.sourceFlags, progress)
	if err == nil {
		b.Signer, err = loadSigner(cmd, c.secureBoot)
	}
	if err != nil {
		return err
	}
	b.Kiln = cmp.Or(b.Kiln, o.Self.Executable)
	if program, err := elf.Open(b.Kiln); err == nil {
		program.Close()
	} else {
		progress.Warn(b.Kiln + " does not run on Linux; if the site needs that, give --kiln")
	}
	if err := dist.Bundle(cmd.Context(), m.Image, o, b, c.output, watchTransfer(progress)); err != nil {
		return err
	}
	file, err := bundle.Open(c.output)
	if err != nil {
		return err
	}
	defer file.Close()
	progress.Phase(fmt.Sprintf("Wrote %s (bundle ID %.19s), %.1f MiB", file.Path, file.ID, float64(file.Size)/(1<<20)))
	return listBundle(cmd, file, c.asJSON)
}

// checkUsage finds what would otherwise fail after a long build.
func (c bundleCreate) checkUsage(cmd *cobra.Command) error {
	for _, name := range []string{"since", "images", "kiln"} {
		if f := cmd.Flag(name); f.Changed && f.Value.String() == "" {
			return manifests.Inputf("--%s is empty; give it a value, or leave it out", name)
		}
	}
	if ref, err := oci.ParseReference("bundle.invalid/image:" + c.options.Tag); err != nil || ref.Tag != c.options.Tag {
		return manifests.Inputf("%q is not a tag; use letters, digits, dots and dashes", c.options.Tag)
	}
	if info, err := os.Stat(c.options.Kiln); c.options.Kiln != "" && (err != nil || !info.Mode().IsRegular()) {
		return manifests.Inputf("--kiln: %s is not a file; give the program kiln", c.options.Kiln)
	}
	if info, err := os.Stat(filepath.Dir(c.output)); err != nil || !info.IsDir() {
		return manifests.Inputf("-o: there is no folder %s; make it, or mount the disk", filepath.Dir(c.output))
	}
	old, err := os.Stat(c.output)
	base, _ := os.Stat(c.since)
	switch {
	case err != nil:
	case !old.Mode().IsRegular():
		return manifests.Inputf("-o: %s is not a file; give a name such as site.kiln", c.output)
	case os.SameFile(old, base):
		return manifests.Inputf("-o would replace the bundle that --since depends on; give another name")
	}
	return nil
}

func (c bundleCreate) images(cmd *cobra.Command) ([]string, error) {
	refs := c.options.Images
	if c.list == "" {
		return refs, nil
	}
	text, err := readSmall(cmd, "images", c.list)
	if err != nil {
		return nil, err
	}
	for i, line := range strings.Split(string(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		if _, err := registry.Names(line); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", c.list, i+1, err)
		}
		refs = append(refs, line)
	}
	return refs, nil
}
