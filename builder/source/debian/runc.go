package debian

import (
	"context"
	"errors"
	"slices"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/download"
)

// runc needs a C compiler, so Kiln cannot compile it, and Codename's is too old for pods with
// user namespaces. It alone comes from the next release, where it needs only libc and libseccomp.
const (
	NextCodename = "forky"
	runc         = "runc"
	oldestRunc   = "1.2"
)

func isOldRunc(p lock.Package) bool {
	return p.Name == runc && CompareVersions(p.Version, oldestRunc) < 0
}

func isCurrentRunc(p lock.Package) bool { return p.Name == runc && !isOldRunc(p) }

// OldRunc returns the pin of a runc that cannot run pods with user namespaces, if there is one.
func OldRunc(pins []lock.Package) (lock.Package, bool) {
	if i := slices.IndexFunc(pins, isOldRunc); i >= 0 {
		return pins[i], true
	}
	return lock.Package{}, false
}

// withCurrentRunc adds one to the index and unpins an old one. A mirror without the next release changes neither.
func (a *Archive) withCurrentRunc(ctx context.Context, index, pins []lock.Package) (_, _ []lock.Package, _ error) {
	if !slices.ContainsFunc(index, isOldRunc) || slices.ContainsFunc(pins, isCurrentRunc) {
		return index, pins, nil
	}
	if !slices.ContainsFunc(index, isCurrentRunc) {
		suites, err := a.suites()
		if err != nil {
			return nil, nil, err
		}
		next := suites[0]
		next.name, next.components = NextCodename, next.components[:1]
		all, err := a.readSuite(ctx, next)
		lacks := errors.Is(err, download.ErrNotFound) || errors.Is(err, download.ErrForbidden) || errors.Is(err, download.ErrOffline)
		if err != nil && !lacks {
			return nil, nil, err
		}
		i := slices.IndexFunc(all, isCurrentRunc)
		if i < 0 {
			return index, pins, nil
		}
		index = append(index, all[i])
	}
	return index, slices.DeleteFunc(pins, isOldRunc), nil
}
