package early

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/kiln/kiln/bootstrap/node/repair"
	"github.com/kiln/kiln/builder/osimage"
)

// stateVersion is the version of the state's folder layout.
const stateVersion = osimage.StateVersion

// The state's top level, besides stateFolders.
const (
	versionFile = "version"
	etcUpper    = "etc"
	etcWork     = "etc.work"
	// staging holds what is being written, until it is whole and can be renamed.
	staging = "staging"
)

// stateFolders are mounted over the image's folders of the same names.
var stateFolders = []string{"home", "opt", "root", "var"}

// prepareState adds to the state whatever the image at root needs and it lacks.
// It changes nothing that is there, and a power cut leaves no half of anything.
func prepareState(state, root string) error {
	if err := checkVersion(filepath.Join(state, versionFile)); err != nil {
		return err
	}
	s, err := newSeeder(filepath.Join(state, staging))
	if err != nil {
		return err
	}
	if err := s.addFile(filepath.Join(state, versionFile), fmt.Sprintln(stateVersion), 0o644); err != nil {
		return err
	}
	for _, dir := range stateFolders {
		if err := s.addMissing(filepath.Join(root, dir), filepath.Join(state, dir)); err != nil {
			return err
		}
	}
	for _, dir := range []string{etcUpper, etcWork} {
		if err := os.MkdirAll(filepath.Join(state, dir), 0o755); err != nil {
			return err
		}
	}
	// The upper layer's mode becomes that of /etc, whatever the umask is.
	if err := os.Chmod(filepath.Join(state, etcUpper), 0o755); err != nil {
		return err
	}
	if err := addMachineID(s, filepath.Join(state, etcUpper, "machine-id")); err != nil {
		return err
	}
	return os.Remove(s.staging)
}

// mendVersion has prepareState write a version that is no number anew. The layout has had only one.
func mendVersion(path string, log repair.Log) error {
	text, errRead := os.ReadFile(path)
	if _, err := strconv.Atoi(strings.TrimSpace(string(text))); errRead != nil || err == nil {
		return nil //nolint:nilerr // checkVersion judges the rest
	}
	log.Note("the state's version file", repair.Unless(false, text), "it was written anew")
	return os.Remove(path)
}

func checkVersion(path string) error {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	switch version, err := strconv.Atoi(strings.TrimSpace(string(text))); {
	case err != nil:
		return fmt.Errorf("its version file holds %.20q, not a number", text)
	case version > stateVersion:
		return fmt.Errorf("it has format %d and this image knows up to %d; boot a newer image", version, stateVersion)
	}
	return nil
}

// addMachineID also replaces an id that was emptied or deleted, which is how
// tools that clone machines ask for a new one.
func addMachineID(s seeder, path string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Size() >= 32 {
		return nil
	}
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	return s.addFile(path, fmt.Sprintf("%x\n", [16]byte(uuid.New())), 0o444)
}
