// Package lock reads and writes kiln.lock, which names every input of an image
// by its version and digest.
package lock

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/kiln/kiln/manifests"
)

// Name is the lock's name, in the manifest's folder.
const Name = "kiln.lock"

// Version is the format that this release writes.
const Version = 1

// File is a whole lock. Its zero value pins nothing.
type File struct {
	Version int `json:"version"`
	// Kiln is the release that wrote the lock.
	Kiln string `json:"kiln"`
	// Components are by name.
	Components map[string]Component `json:"components"`
	// Images are container images and OCI layers, by reference. The digest of
	// an index covers every architecture.
	Images map[string]Digest `json:"images,omitempty"`
	// Charts are by add-on.
	Charts map[string]Chart `json:"charts,omitempty"`
	Helm   *Helm            `json:"helm,omitempty"`
	// Accounts hold for every architecture.
	Accounts Accounts `json:"accounts,omitzero"`
	// Packages are Debian's, by architecture.
	Packages map[string][]Package `json:"packages"`
}

// Component is Kubernetes or one of its companions.
type Component struct {
	Version string `json:"version"`
	// Default says that Kiln chose the version, and not the manifest.
	Default bool   `json:"default,omitempty"`
	Source  Source `json:"source"`
	// Recipe is the digest of how the programs are compiled, or of what replaces them.
	Recipe string `json:"recipe,omitempty"`
	// Programs are the executable files, by architecture.
	Programs map[string]Digests `json:"programs"`
	// Files are the release files that hold the programs, by architecture.
	Files map[string]Digests `json:"files,omitempty"`
	// Licences is the text of the compiled modules' licences, by architecture.
	Licences map[string]Digest `json:"licences,omitempty"`
	Go       *GoPins           `json:"go,omitempty"`
}

// Digests are by file name.
type Digests map[string]Digest

// Source is where a component comes from.
type Source string

// The sources.
const (
	SourceGo       Source = "go"
	SourceUpstream Source = "upstream"
	// SourceReplaced is a URL, a file or a container image that the manifest names.
	SourceReplaced Source = "replaced"
	// SourceKiln is the kiln-boot that came with the running Kiln.
	SourceKiln Source = "kiln"
)

// Arches lists the architectures that the lock covers.
func (f File) Arches() []string { return slices.Sorted(maps.Keys(f.Packages)) }

// Read returns the zero File if there is none at path.
func Read(path string) (File, error) {
	r, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return File{}, nil
	}
	if err != nil {
		return File{}, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return File{}, err
	}
	f, err := parse(data)
	if err != nil {
		return File{}, manifests.Inputf("%s: %w", path, err)
	}
	return f, nil
}

// Write replaces the lock at path, in one step.
func (f File) Write(path string) error {
	data, err := f.Encode()
	if err == nil {
		err = renameio.WriteFile(path, data, 0o666)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}
