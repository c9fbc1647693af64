package host

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
)

// AfterWrite is told of each file that WriteFile has changed. It is set before any is written.
var AfterWrite = func(string, []byte) {}

// WriteFile replaces a file so that a power cut leaves the old content or the
// new, and reports whether the two differ.
func WriteFile(path string, data []byte, mode fs.FileMode) (changed bool, err error) {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return false, nil
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return false, err
	}
	if err := renameio.WriteFile(path, data, mode, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode)); err != nil {
		return false, err
	}
	defer AfterWrite(path, data)
	return true, flush(dir)
}

// Remove deletes a file, if it is there, so that a power cut does not bring it back.
func Remove(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return flush(filepath.Dir(path))
}

// MirrorFiles makes these private files, given by their full paths, the only ones below dir.
func MirrorFiles(dir string, files map[string][]byte) error {
	needed := map[string]bool{dir: true}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if _, err := WriteFile(path, files[path], 0o600); err != nil {
			return err
		}
		for ; len(path) > len(dir); path = filepath.Dir(path) {
			needed[path] = true
		}
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && !needed[path] {
			err = os.RemoveAll(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

// Exists reports whether there is something at path. In doubt there is, since
// callers delete or overwrite on a no.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Flush puts the files at and below each path on the disk, for programs that
// do not. Files may come and go meanwhile.
func Flush(paths ...string) error {
	var errs []error
	for _, root := range paths {
		errs = append(errs, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
			if err == nil && (d.IsDir() || d.Type().IsRegular()) {
				err = flush(path)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		}))
	}
	return errors.Join(errs...)
}

func flush(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

var envEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", `$`, `\$`)

// EnvironmentFile encodes variables so that systemd reads each value as it is.
func EnvironmentFile(variables map[string]string) []byte {
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		text = append(text, name+`="`+envEscaper.Replace(variables[name])+"\"\n"...)
	}
	return text
}
