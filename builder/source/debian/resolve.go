package debian

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/manifests"
)

// Select returns the pins that one request uses. It needs no index.
func Select(pins []lock.Package, request Request) ([]lock.Package, error) {
	packages, end := newUniverse(nil, pins).solve(request)
	if end != nil {
		return nil, errors.New(strings.Replace(end.why, "is not available", "is not in the lock", 1))
	}
	return packages, nil
}

// Satisfied returns an error unless the pins are exactly what the requests use.
func Satisfied(pins []lock.Package, requests ...Request) error {
	used, err := selectAll(pins, requests)
	if err != nil {
		return err
	}
	for _, p := range pins {
		if !slices.Contains(used, p) {
			return fmt.Errorf("the lock holds %s, which the image no longer needs", p)
		}
	}
	return nil
}

func selectAll(pins []lock.Package, requests []Request) ([]lock.Package, error) {
	var used []lock.Package
	for _, request := range requests {
		packages, err := Select(pins, request)
		if err != nil {
			return nil, err
		}
		used = union(used, packages)
	}
	return used, nil
}

func union(a, b []lock.Package) []lock.Package {
	return slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(a, b)), comparePackages))
}

// Resolve returns pins for the requests, sorted by name. It adds and drops
// pins and moves none but an old runc, and it reads the indexes only if it has to add.
// Each request is consistent in itself; two may hold packages that conflict.
func (a *Archive) Resolve(ctx context.Context, pins []lock.Package, requests ...Request) ([]lock.Package, error) {
	pins = slices.DeleteFunc(slices.Clone(pins), func(p lock.Package) bool { return !a.knows(p.Archive) })
	if _, err := selectAll(pins, requests); err != nil {
		index, err := a.index(ctx)
		if err != nil {
			return nil, err
		}
		if index, pins, err = a.withCurrentRunc(ctx, index, pins); err != nil {
			return nil, err
		}
		if pins, err = a.extend(index, pins, requests); err != nil {
			return nil, err
		}
	}
	// Dropping a spare pin can change a choice, so go on until Satisfied would agree.
	for {
		used, err := selectAll(pins, requests)
		if err != nil || len(used) == len(pins) {
			return used, err
		}
		pins = used
	}
}

// Update is Resolve that moves every pin to its newest version. A pin whose
// file is still the newest stays as it is, so a lock changes only when an image would.
func (a *Archive) Update(ctx context.Context, pins []lock.Package, requests ...Request) ([]lock.Package, error) {
	fresh, err := a.Resolve(ctx, nil, requests...)
	if i := slices.IndexFunc(pins, isCurrentRunc); i >= 0 && slices.ContainsFunc(fresh, isOldRunc) {
		// Going back would stop the pods that need it.
		fresh, err = a.Resolve(ctx, pins[i:i+1], requests...)
	}
	for i, p := range fresh {
		if j := slices.IndexFunc(pins, func(old lock.Package) bool { return old.SHA256 == p.SHA256 && old.Archive == p.Archive }); j >= 0 {
			fresh[i] = pins[j]
		}
	}
	return fresh, err
}

func (a *Archive) extend(index, pins []lock.Package, requests []Request) ([]lock.Package, error) {
	for _, request := range requests {
		u := newUniverse(index, pins)
		var unknown []error
		for _, name := range request.Packages {
			unknown = append(unknown, u.check(name, a.Arch))
		}
		if err := errors.Join(unknown...); err != nil {
			return nil, err
		}
		packages, end := u.solve(request)
		switch {
		case end == nil:
			pins = union(pins, packages)
		case end.pinned:
			return nil, manifests.Inputf("%s; `kiln lock --update` lets pinned packages move", end.why)
		default:
			return nil, manifests.Inputf("%s; leave a package out of the image, or have the relation ignored under `without` in a layer", end.why)
		}
	}
	return pins, nil
}

func (u *universe) check(name, arch string) error {
	if len(u.byName[name]) > 0 {
		return nil
	}
	if providers := u.providers[name]; len(providers) > 0 {
		return manifests.Inputf("%q is a virtual package; name one that provides it: %s", name, strings.Join(providers[:min(len(providers), 8)], ", "))
	}
	problem := fmt.Sprintf("Debian %s has no package %q for %s", Codename, name, arch)
	if near := u.nearest(name); near != "" {
		return manifests.Inputf("%s; did you mean %q?", problem, near)
	}
	return manifests.Inputf("%s; check its name, or add its archive to image.debian.sources", problem)
}

func (u *universe) nearest(name string) (best string) {
	letters := func(s string) string { return string(slices.Sorted(slices.Values([]byte(s)))) }
	limit := 2*max(2, len(name)/3) + 1
	for _, other := range slices.Sorted(maps.Keys(u.byName)) {
		if 2*max(len(other)-len(name), len(name)-len(other)) >= limit {
			continue
		}
		// In half edits, so that two swapped letters can count as less than one.
		distance := 2 * levenshtein.ComputeDistance(name, other)
		if distance == 4 && letters(name) == letters(other) {
			distance = 1
		}
		if distance < limit {
			best, limit = other, distance
		}
	}
	return best
}
