package debian

import (
	"context"
	"slices"

	"github.com/kiln/kiln/builder/lock"
)

// Fixes are the packages of Debian's security suite.
type Fixes []lock.Package

// Fixes reads that suite alone.
func (a *Archive) Fixes(ctx context.Context) (Fixes, error) {
	suites, err := a.suites()
	if err != nil {
		return nil, err
	}
	return a.readSuite(ctx, suites[slices.IndexFunc(suites, func(s suite) bool { return s.archive == securityArchive })])
}

// Between reports whether moving a package from one version to another takes in a fix. The archive that
// the new pin is from would not tell: a point release copies fixes into the main suite, or overtakes them.
func (f Fixes) Between(name, from, to string) bool {
	return slices.ContainsFunc(f, func(p lock.Package) bool {
		return p.Name == name && CompareVersions(from, p.Version) < 0 && CompareVersions(p.Version, to) <= 0
	})
}
