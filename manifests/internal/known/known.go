// Package known has the keys, feature gates and flags that Kubernetes' programs and etcd know.
//
// Each table is of the newest patch release of every minor version. To add a
// release, name it below and run go generate.
package known

import (
	_ "embed"
	"slices"
	"strings"

	"golang.org/x/mod/semver"
)

//go:generate go run ./generate kubernetes 1.34.4 1.35.12 1.36.8 1.37.3
//go:generate go run ./generate etcd 3.5.37 3.6.18 3.7.5

// Below a [section], each line is NAME [KIND] [@ MINOR...]. Without minor versions it holds for all.
var (
	//go:embed kubernetes.txt
	kubernetes string
	//go:embed etcd.txt
	etcd string
)

// Table is what one minor version knows. Its sections are "gates", "PROGRAM flags" and "PROGRAM config".
type Table struct {
	// Release is the one that was read. It is empty if there is no table for the minor version.
	Release string
	// Outdated is true if a later patch release was asked for, which may know more.
	Outdated bool
	// kinds has what the minor version knows, and elsewhere the other minor versions that know a name.
	kinds     map[entry]string
	elsewhere map[entry][]string
}

type entry struct{ section, name string }

// Kubernetes reads the table for a release such as 1.37.2.
func Kubernetes(release string) Table { return read(kubernetes, release) }

// Etcd reads the table for a release such as 3.7.4, or for a minor version.
func Etcd(release string) Table { return read(etcd, release) }

// Minor shortens 1.37.2 to 1.37.
func Minor(release string) string { return strings.TrimPrefix(semver.MajorMinor("v"+release), "v") }

func read(text, release string) Table {
	t := Table{kinds: map[entry]string{}, elsewhere: map[entry][]string{}}
	section, minor := "", Minor(release)
	for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
		fact, only, limited := strings.Cut(line, " @ ")
		name, kind, _ := strings.Cut(fact, " ")
		switch e, minors := (entry{section, name}), strings.Fields(only); {
		case name == "#":
		case name[0] == '[':
			section = strings.Trim(line, "[]")
		case section == "releases" && Minor(name) == minor:
			t.Release, t.Outdated = name, semver.Compare("v"+release, "v"+name) > 0
		case !limited || slices.Contains(minors, minor):
			t.kinds[e] = kind
		default:
			t.elsewhere[e] = append(t.elsewhere[e], minors...)
		}
	}
	return t
}

// Kind returns a key's type, or the value to which a gate is locked. A key's
// name is its path with dots, in which * stands for any item of a list or map.
func (t Table) Kind(section, name string) (kind string, known bool) {
	kind, known = t.kinds[entry{section, name}]
	return kind, known
}

// Names lists a section's names in order.
func (t Table) Names(section string) (names []string) {
	for e := range t.kinds {
		if e.section == section {
			names = append(names, e.name)
		}
	}
	slices.Sort(names)
	return names
}

// Elsewhere lists in order the minor versions that know a name which this one lacks.
func (t Table) Elsewhere(section, name string) []string {
	return slices.Sorted(slices.Values(t.elsewhere[entry{section, name}]))
}
