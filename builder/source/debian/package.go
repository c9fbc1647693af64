// Package debian turns the names of Debian packages into pins, and pins into
// files. It checks the archive's signature, resolves dependencies and unpacks
// packages itself, and never runs anything from them.
package debian

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"pault.ag/go/debian/version"

	"github.com/kiln/kiln/builder/lock"
)

// Codename is the Debian release that images are made of.
const Codename = "trixie"

// The values of lock.Package.Archive for Debian's own archives.
const (
	mainArchive     = "debian"
	securityArchive = "debian-security"
)

// Request asks for packages that must work together, with all they depend on.
type Request struct {
	Packages []string
	// Without maps a package to the dependencies and conflicts of its that are to
	// be ignored. Both sides are patterns of path.Match.
	Without map[string][]string
}

func (r Request) waives(name, related string) bool {
	for owner, waived := range r.Without {
		if matches(owner, name) && slices.ContainsFunc(waived, func(w string) bool { return matches(w, related) }) {
			return true
		}
	}
	return false
}

func matches(pattern, name string) bool {
	ok, _ := path.Match(pattern, name)
	return ok
}

func comparePackages(a, b lock.Package) int {
	return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Version, b.Version))
}

// relation is one name with an optional bound on its version.
type relation struct{ name, op, version string }

// parseRelations reads a field such as Depends into its lists of alternatives.
func parseRelations(field string) [][]relation {
	var all [][]relation
	for clause := range strings.SplitSeq(field, ",") {
		var alternatives []relation
		for text := range strings.SplitSeq(clause, "|") {
			name, bound, _ := strings.Cut(text, "(")
			// An image has one architecture, so a qualifier like ":any" says nothing.
			name, _, _ = strings.Cut(strings.TrimSpace(name), ":")
			bound = strings.Trim(bound, " \n\t)")
			number := strings.TrimLeft(bound, "<=>")
			if name != "" {
				alternatives = append(alternatives, relation{name, bound[:len(bound)-len(number)], strings.TrimSpace(number)})
			}
		}
		if alternatives != nil {
			all = append(all, alternatives)
		}
	}
	return all
}

func (r relation) String() string {
	if r.op == "" {
		return r.name
	}
	return fmt.Sprintf("%s (%s %s)", r.name, r.op, r.version)
}

// allows takes "" for a virtual package that states no version.
func (r relation) allows(v string) bool {
	if r.op == "" || v == "" {
		return r.op == ""
	}
	switch c := CompareVersions(v, r.version); r.op {
	case "<<":
		return c < 0
	case "<=", "<":
		return c <= 0
	case ">=", ">":
		return c >= 0
	case ">>":
		return c > 0
	default:
		return c == 0
	}
}

// CompareVersions orders versions as dpkg does.
func CompareVersions(a, b string) int {
	va, errA := version.Parse(a)
	vb, errB := version.Parse(b)
	if errA != nil || errB != nil {
		return strings.Compare(a, b)
	}
	return version.Compare(va, vb)
}
