package component

import (
	"bytes"
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/semver"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/gobuild"
)

// Self is the running Kiln.
type Self struct {
	// Version has no leading v.
	Version string
	// Published says that the version names a commit, so that its module can be fetched.
	Published bool
	// Sum is that module's hash in go.sum's form, if `go install` fetched it.
	Sum string
	// Boots lists the SHA-256 in hex of each kiln-boot and kiln-rendezvous that was packed with a release.
	Boots string
	// Executable is its path, with no symlink in it.
	Executable string
}

// BootOrigin says where a first build would get kiln-boot.
func (k Self) BootOrigin(arch string, hasGo bool) (string, error) {
	path, missing := k.beside(Boot, arch)
	if missing == nil || !hasGo {
		return path, missing
	}
	if checkout, ok := checkoutAround(filepath.Dir(k.Executable)); ok {
		return "compiled when needed, from " + checkout, nil
	}
	if k.Published {
		return "compiled when needed, from " + gobuild.KilnModule + "@v" + k.Version, nil
	}
	return "", missing
}

// beside returns the path of a program that came with this Kiln.
func (k Self) beside(own, arch string) (string, error) {
	var unfit strings.Builder
	names := []string{own + "-" + arch}
	// In the folder of `go install`, a plain kiln-boot is left from any earlier install.
	if k.Sum == "" {
		names = append(names, own)
	}
	for _, name := range names {
		path := filepath.Join(filepath.Dir(k.Executable), name)
		program, err := os.ReadFile(path)
		if err == nil {
			err = k.vet(program, arch)
		}
		if err == nil {
			return path, nil
		}
		if !errors.Is(err, os.ErrNotExist) {
			fmt.Fprintf(&unfit, " (%s %v)", name, err)
		}
	}
	return "", fmt.Errorf("there is no %[4]s for %[1]s beside %[2]s%[3]s; put the one of the same release there, as %[4]s-%[1]s. "+
		"In Kiln's source, `make build` writes all the programs to bin/", arch, k.Executable, &unfit, own)
}

// vet says, as the rest of a sentence, why a program is not this Kiln's kiln-boot.
func (k Self) vet(program []byte, arch string) error {
	if err := checkELF(bytes.NewReader(program), arch, true); err != nil {
		return err
	}
	if k.Boots != "" && !strings.Contains(k.Boots, lock.Digest(sha256.Sum256(program)).Hex()) {
		return errors.New("is that of another release")
	}
	if info, err := buildinfo.Read(bytes.NewReader(program)); err == nil {
		return k.vetStamp(info.Main)
	}
	return nil
}

// vetStamp judges a program by the module that Go says it was compiled from.
func (k Self) vetStamp(from debug.Module) error {
	// That one may be years old, and even the right version has other bytes than the release's.
	if from.Sum != "" {
		return errors.New("came from go install")
	}
	// A release's own has no version stamped, and nor has that of make build.
	if k.Version != "devel" && semver.IsValid(from.Version) && from.Version != "v"+k.Version {
		return fmt.Errorf("is that of Kiln %s", from.Version)
	}
	return nil
}

// checkoutAround finds Kiln's source when kiln lies in it, or in its bin/.
func checkoutAround(dir string) (string, bool) {
	for _, root := range []string{dir, filepath.Dir(dir)} {
		if goMod, err := os.ReadFile(filepath.Join(root, "go.mod")); err == nil && modfile.ModulePath(goMod) == gobuild.KilnModule {
			return root, true
		}
	}
	return "", false
}
