package early

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// seedsFile, in the state, holds seeds.
const seedsFile = "seeds.json"

// seeds are the files that the image which booted last has in the places that the state covers.
type seeds struct {
	Image string `json:"image"`
	// Files has the fingerprint of each, by its path from the root.
	Files map[string]string `json:"files"`
}

// refreshState deletes the state's copies of another image's files, unless the node has changed
// them, so that this image's take their place. It may be cut short at any point.
func refreshState(state, root, image string) error {
	if err := checkVersion(filepath.Join(state, versionFile)); err != nil {
		return err
	}
	var last seeds
	// Without a record nothing is known to be an image's, and all stays.
	if text, err := os.ReadFile(filepath.Join(state, seedsFile)); err == nil && json.Unmarshal(text, &last) == nil && last.Image == image {
		return nil
	}
	now := seeds{image, map[string]string{}}
	for _, dir := range append([]string{etcUpper}, stateFolders...) {
		err := fs.WalkDir(os.DirFS(root), dir, func(path string, _ fs.DirEntry, err error) error {
			if sum := fingerprint(filepath.Join(root, path)); sum != "" {
				now.Files[path] = sum
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	var err error
	for path, was := range last.Files {
		if at := filepath.Join(state, path); now.Files[path] != was && plainPath(state, filepath.Dir(path)) && fingerprint(at) == was {
			err = errors.Join(err, host.Remove(at))
		}
	}
	if err != nil {
		return err
	}
	text, err := json.Marshal(now)
	if err == nil {
		_, err = host.WriteFile(filepath.Join(state, seedsFile), text, 0o600)
	}
	return err
}

// plainPath reports whether a folder of the state is reached by no link, and hides nothing of the image's.
func plainPath(state, dir string) bool {
	for ; dir != "." && filepath.IsLocal(dir); dir = filepath.Dir(dir) {
		path := filepath.Join(state, dir)
		opaque, _ := unix.Lgetxattr(path, "trusted.overlay.opaque", nil)
		if info, err := os.Lstat(path); err != nil || !info.IsDir() || opaque > 0 {
			return false
		}
	}
	return dir == "."
}

// fingerprint is empty for all but a link or a file that can be read.
func fingerprint(path string) string {
	info, err := os.Lstat(path)
	if err != nil {
		return ""
	}
	if target, err := os.Readlink(path); err == nil {
		return "link " + target
	}
	if !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	h, owner := sha256.New(), info.Sys().(*syscall.Stat_t)
	if _, err := io.Copy(h, f); err != nil {
		return ""
	}
	return fmt.Sprintf("%o %d:%d %x", owner.Mode, owner.Uid, owner.Gid, h.Sum(nil))
}
