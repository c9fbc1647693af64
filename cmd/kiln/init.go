package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/kiln/kiln/manifests"
)

func newInit(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "init [DIR]",
		Short: "Write a manifest to start from, its schema for editors, and a .gitignore",
		Example: `  kiln init
  kiln init clusters/staging`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(g.sets) > 0 {
				return manifests.Inputf("init takes no --set; edit the file that it writes")
			}
			path := g.file
			if len(args) == 1 {
				if filepath.IsAbs(path) {
					return manifests.Inputf("-f %s names a folder already; leave out %s", path, args[0])
				}
				path = filepath.Join(args[0], path)
			}
			if err := writeStarter(path); err != nil {
				return err
			}
			next := "kiln lab up"
			if path != cmd.Flag("file").DefValue {
				next += " -f " + shellWord(path)
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s. To run that cluster on this machine:\n  %s\n", path, next)
			return err
		},
	}
}

// ignored is what the manual has a user make beside the manifest, and Git must not take. Seed disks and Ignition files hold a credential.
var ignored = []string{".kiln/", "out/", "user-data/", "cosign.key", "secureboot/", "server.json", "/*.img", "/*.ign"}

func writeStarter(path string) error {
	if _, err := os.Lstat(path); err == nil {
		return manifests.Inputf("%s exists already; edit it, or give init another folder", path)
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return manifests.Inputf("making the manifest's folder: %w; give init a folder that you can write to", err)
	}
	// This comes first, so that no manifest is left whose secrets Git would take.
	if err := ignore(filepath.Join(dir, ".gitignore"), ignored...); err != nil {
		return fmt.Errorf("updating .gitignore: %w", err)
	}
	if err := renameio.WriteFile(filepath.Join(dir, schemaFile), manifests.Schema(), 0o666); err != nil {
		return fmt.Errorf("writing %s: %w", schemaFile, err)
	}
	const link = "# yaml-language-server: $schema=" + schemaFile + "\n"
	if err := renameio.WriteFile(path, []byte(link+manifests.Starter()), 0o666); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

// ignore adds the patterns that the file lacks, and keeps all that it has.
func ignore(path string, patterns ...string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	have := strings.Split(strings.ReplaceAll(string(data), "\r", ""), "\n")
	if len(data) > 0 && !bytes.HasSuffix(data, []byte("\n")) {
		data = append(data, '\n')
	}
	for _, pattern := range patterns {
		if !slices.Contains(have, pattern) {
			data = append(data, pattern+"\n"...)
		}
	}
	return renameio.WriteFile(path, data, 0o666)
}
