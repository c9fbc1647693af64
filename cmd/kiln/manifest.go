package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/manifests"
)

func (g *globals) manifest() (manifests.Manifest, error) { return manifests.Load(g.file, g.sets) }

// manifestInUse is for the work on a running cluster, which a mistake that it already has must not stop.
func (g *globals) manifestInUse() (manifests.Manifest, error) {
	doc, err := manifests.OpenInUse(g.file, g.sets, nil)
	return doc.Manifest, err
}

// manifestWithSecrets warns of each secret that this machine lacks. That is no
// error here, since the rendezvous may have it already.
func (g *globals) manifestWithSecrets(cmd *cobra.Command) (manifests.Manifest, error) {
	doc, err := manifests.OpenWithSecrets(g.file, g.sets, os.Getenv)
	return warnOf(cmd, doc), err
}

// warnOf prints the document's warnings, and returns its manifest.
func warnOf(cmd *cobra.Command, doc manifests.Document) manifests.Manifest {
	for _, problem := range append(doc.Unread, doc.Warnings...) {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", problem)
	}
	return doc.Manifest
}

// portableManifest is for a copy that is served from another folder.
func (g *globals) portableManifest() (manifests.Manifest, error) {
	doc, err := manifests.OpenWithSecrets(g.file, g.sets, os.Getenv)
	if err == nil && len(doc.Unread) > 0 {
		err = doc.Unread
	}
	dir, errDir := filepath.Abs(filepath.Dir(g.file))
	return doc.Manifest.Portable(dir), cmp.Or(err, errDir)
}

// machineChoice is --role or --node.
type machineChoice struct{ role, node string }

func (c *machineChoice) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&c.role, "role", "", "any machine of this `role`")
	cmd.Flags().StringVar(&c.node, "node", "", "the machine that the manifest lists under this `name`")
}

// made is true of an empty flag too, which an unset shell variable gives.
func (machineChoice) made(cmd *cobra.Command) bool {
	return cmd.Flags().Changed("role") || cmd.Flags().Changed("node")
}

func (c machineChoice) pick(cmd *cobra.Command, m manifests.Manifest) (manifests.Machine, error) {
	switch {
	case !cmd.Flags().Changed("node"):
		return m.ForRole(c.role)
	case cmd.Flags().Changed("role"):
		return manifests.Machine{}, manifests.Inputf("a node's role is in the manifest; give --role or --node, not both")
	default:
		return m.ForNode(c.node)
	}
}
