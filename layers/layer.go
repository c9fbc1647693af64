// Package layers says what goes into an image. A layer is a short layer.yaml
// and a folder, files, of what it puts into the root. The built-in layers, in
// builtin, have the same form as a user's own.
package layers

import (
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/layers/tree"
)

// Layer is a layer.yaml and the files beside it. Paths are those on the node.
type Layer struct {
	APIVersion string `yaml:"apiVersion"`
	// Name defaults to that of the layer's folder or repository.
	Name        string `yaml:"name"`
	Description string `yaml:"description"`
	// Replaces names the layers that this one wins against where both write a path.
	Replaces []string `yaml:"replaces"`

	// Packages are Debian's. ${arch} in a name stands for amd64 or arm64.
	Packages []string `yaml:"packages"`
	// PackagesFor maps amd64 or arm64 to packages that only it has.
	PackagesFor map[string][]string `yaml:"packagesFor"`
	// Without maps a package to the dependencies and conflicts to ignore; both are patterns.
	Without map[string][]string `yaml:"without"`
	// Covers has patterns for the packages whose install scripts this layer stands in for.
	Covers []string `yaml:"covers"`
	// Completes has patterns for the packages whose scripts are read, and whose left-over steps need no warning.
	Completes []string `yaml:"completes"`
	// Drop has patterns for the files of packages to leave out.
	Drop []string `yaml:"drop"`

	Groups map[string]uint32 `yaml:"groups"`
	Users  []User            `yaml:"users"`

	Folders []string `yaml:"folders"`
	// Copies maps a path to the package's file that it is a copy of.
	Copies map[string]string `yaml:"copies"`
	// Links maps a path to the target of a symlink there.
	Links map[string]string `yaml:"links"`
	Modes map[string]Mode   `yaml:"modes"`
	// Owners maps a path to "user" or "user:group".
	Owners map[string]string `yaml:"owners"`

	// Enable and Mask name systemd units.
	Enable []string `yaml:"enable"`
	Mask   []string `yaml:"mask"`

	Files   []tree.Entry `yaml:"-"`
	BuiltIn bool         `yaml:"-"`
}

// User is an account without a password, and a group of the same name and number.
type User struct {
	Name   string   `yaml:"name"`
	ID     uint32   `yaml:"id"`
	Home   string   `yaml:"home"`
	Shell  string   `yaml:"shell"`
	Groups []string `yaml:"groups"`
}

// Mode is a file's permissions.
type Mode uint32

// UnmarshalYAML reads octal digits whether or not they are quoted or start with a zero.
func (m *Mode) UnmarshalYAML(node *yaml.Node) error {
	n, err := strconv.ParseUint(strings.TrimPrefix(node.Value, "0o"), 8, 12)
	*m = Mode(n)
	return err
}

// PackagesOn returns the names of the layer's packages for an architecture.
func (l Layer) PackagesOn(arch string) (names []string) {
	for _, name := range slices.Concat(l.Packages, l.PackagesFor[arch]) {
		names = append(names, strings.ReplaceAll(name, "${arch}", arch))
	}
	return names
}

// Origin is how entries and errors name the layer.
func (l Layer) Origin() string { return "layer " + l.Name }

// StandsInFor reports whether the layer covers a package's install scripts.
func (l Layer) StandsInFor(name string) bool { return matchesAny(l.Covers, name) }

// Finishes reports whether the layer does what Kiln leaves over of them.
func (l Layer) Finishes(name string) bool { return matchesAny(l.Completes, name) }

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { ok, _ := path.Match(pattern, name); return ok })
}

// Set is the layers of one image, in order.
type Set []Layer

// Digest covers all that the layers declare and hold.
func (s Set) Digest() [sha256.Size]byte {
	h := sha256.New()
	for _, l := range s {
		files := l.Files
		l.Files = nil
		// %#v quotes text and sorts maps, so equal layers, and no others, print alike.
		fmt.Fprintf(h, "%#v\n", l)
		for _, e := range files {
			fmt.Fprintf(h, "%q %d %o %d:%d %q %x\n", e.Path, e.Kind, e.Mode, e.UID, e.GID, e.Target, e.Content.SHA256)
		}
	}
	return [sha256.Size]byte(h.Sum(nil))
}
