package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/secureboot"
	"github.com/kiln/kiln/manifests"
)

func newSecureBoot(g *globals) *cobra.Command {
	var owner string
	keys := &cobra.Command{
		Use:   "keys [DIR]",
		Short: "Make Secure Boot keys, and the files that enrol them in firmware",
		Long: `Make a platform key (PK), a key exchange key (KEK) and a signing key (db), and the files that enrol them.

DIR, by default secureboot beside the manifest, must not exist yet or be empty.`,
		Example: `  kiln secureboot keys
  kiln build --secure-boot secureboot`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := filepath.Clean(append(args, g.beside("secureboot"))[0])
			// X.509 allows a common name 64 characters, and " KEK" is added.
			if n := utf8.RuneCountInString(owner); n == 0 || n > 60 || !utf8.ValidString(owner) {
				return manifests.Inputf("--owner must have 1 to 60 characters")
			}
			if entries, err := os.ReadDir(dir); len(entries) > 0 {
				return manifests.Inputf("%s is not empty, and keys are never replaced; name another folder", dir)
			} else if err != nil && !os.IsNotExist(err) {
				return manifests.Inputf("%w; name a new folder", err)
			}
			files, err := secureboot.NewKeys(rand.Reader, time.Now(), owner)
			if err != nil {
				return err
			}
			files[".gitignore"] = []byte("*.key\n")
			if err := writeKeys(dir, files); err != nil {
				return fmt.Errorf("writing the keys: %w", err)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s. A build needs db.key; keep PK.key and KEK.key offline. To sign an image:\n  kiln build --secure-boot %[1]s\n", dir)
			return err
		},
	}
	keys.Flags().StringVar(&owner, "owner", "Kiln", "the `name` in the certificates, which firmware menus show")
	return group("secureboot", "Keys for Secure Boot", keys)
}

// writeKeys never replaces a file, and leaves none if it fails. The folder itself
// may be a mount point, so it cannot be made elsewhere and renamed.
func writeKeys(dir string, files map[string][]byte) error {
	if err := cmp.Or(os.MkdirAll(filepath.Dir(dir), 0o777), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	var made []string
	for _, name := range slices.Sorted(maps.Keys(files)) {
		mode := os.FileMode(0o644)
		if strings.HasSuffix(name, ".key") {
			mode = 0o600
		}
		f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err == nil {
			made = append(made, f.Name())
			_, err = f.Write(files[name])
			err = cmp.Or(err, f.Sync(), f.Close())
		}
		if err != nil {
			for _, path := range made {
				_ = os.Remove(path)
			}
			return err
		}
	}
	return nil
}

// loadSigner reads --secure-boot, and returns nil without it. An unset variable
// in a script must not quietly give an unsigned image.
func loadSigner(cmd *cobra.Command, dir string) (*secureboot.Signer, error) {
	if !cmd.Flags().Changed("secure-boot") {
		return nil, nil
	}
	if dir == "" {
		return nil, manifests.Inputf("--secure-boot is empty; name a folder that kiln secureboot keys made")
	}
	signer, err := secureboot.Load(os.DirFS(dir))
	if err != nil {
		return nil, fmt.Errorf("--secure-boot %s: %w", dir, err)
	}
	return signer, nil
}
