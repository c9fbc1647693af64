package debian

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/lock"
)

// maxSteps bounds the search. The default image takes a few hundred.
const maxSteps = 200_000

// universe is what the solver may choose from.
type universe struct {
	// byName lists a package's versions, the newest first; for a pinned package, only the pin.
	byName map[string][]*lock.Package
	// providers lists the names of the packages that provide a name.
	providers map[string][]string
	pinned    map[string]bool
}

func newUniverse(index, pins []lock.Package) *universe {
	u := &universe{byName: map[string][]*lock.Package{}, providers: map[string][]string{}, pinned: map[string]bool{}}
	add := func(p *lock.Package) {
		u.byName[p.Name] = append(u.byName[p.Name], p)
		for _, provided := range parseRelations(p.Provides) {
			u.providers[provided[0].name] = append(u.providers[provided[0].name], p.Name)
		}
	}
	for i, p := range pins {
		u.pinned[p.Name] = true
		add(&pins[i])
	}
	for i, p := range index {
		if !u.pinned[p.Name] {
			add(&index[i])
		}
	}
	for _, versions := range u.byName {
		slices.SortStableFunc(versions, func(a, b *lock.Package) int { return CompareVersions(b.Version, a.Version) })
	}
	for name, providers := range u.providers {
		slices.Sort(providers)
		u.providers[name] = slices.Compact(providers)
	}
	return u
}

// names returns the packages that may answer to a name, its own first.
func (u *universe) names(name string) []string { return append([]string{name}, u.providers[name]...) }

func meets(p *lock.Package, r relation) bool {
	if p.Name == r.name && r.allows(p.Version) {
		return true
	}
	return slices.ContainsFunc(parseRelations(p.Provides), func(provided []relation) bool {
		return provided[0].name == r.name && r.allows(provided[0].version)
	})
}

// goal is one dependency to meet. A requested package has no owner, and only
// a package of that very name meets it.
type goal struct {
	owner        *lock.Package
	alternatives []relation
}

func (g goal) metBy(p *lock.Package, r relation) bool {
	return meets(p, r) && (g.owner != nil || p.Name == r.name)
}

func (g goal) String() string {
	var wanted []string
	for _, r := range g.alternatives {
		wanted = append(wanted, r.String())
	}
	if g.owner == nil {
		return "the image asks for " + wanted[0]
	}
	return fmt.Sprintf("%s needs %s", g.owner, strings.Join(wanted, " or "))
}

// deadEnd says why a search failed, and which choices had a part in it. The
// search skips back over all others, which keeps it from trying every
// combination of choices that do not matter.
type deadEnd struct {
	why      string
	culprits map[string]bool
	// pinned is set if moving a pin might help.
	pinned bool
}

type ban struct {
	by *lock.Package
	relation
}

type solver struct {
	*universe
	request Request
	chosen  map[string]*lock.Package
	bans    []ban
	// Goals with a choice wait until the plain ones are met, which often settles them.
	plain, choices []goal
	steps          int
}

// solve returns the request's packages and their dependencies, by name.
func (u *universe) solve(request Request) ([]lock.Package, *deadEnd) {
	s := &solver{universe: u, request: request, chosen: map[string]*lock.Package{}}
	for _, name := range slices.Sorted(slices.Values(request.Packages)) {
		s.plain = append(s.plain, goal{alternatives: []relation{{name: name}}})
	}
	if end := s.search(0, 0); end != nil {
		return nil, end
	}
	var packages []lock.Package
	for _, name := range slices.Sorted(maps.Keys(s.chosen)) {
		packages = append(packages, *s.chosen[name])
	}
	return packages, nil
}

// search meets the goals from the given places in the two queues onwards.
func (s *solver) search(plain, choice int) *deadEnd {
	for {
		var g goal
		switch {
		case plain < len(s.plain):
			g, plain = s.plain[plain], plain+1
		case choice < len(s.choices):
			g, choice = s.choices[choice], choice+1
		default:
			return nil
		}
		if !s.met(g) {
			return s.branch(g, plain, choice)
		}
	}
}

func (s *solver) met(g goal) bool {
	for _, r := range g.alternatives {
		for _, name := range s.names(r.name) {
			if p := s.chosen[name]; p != nil && g.metBy(p, r) {
				return true
			}
		}
	}
	return false
}

func (s *solver) branch(g goal, plain, choice int) *deadEnd {
	end := &deadEnd{culprits: map[string]bool{}}
	if g.owner != nil {
		end.culprits[g.owner.Name] = true
	}
	for _, p := range s.candidates(g) {
		if s.steps++; s.steps > maxSteps {
			return &deadEnd{why: fmt.Sprintf("no consistent set of packages was found in %d steps", maxSteps)}
		}
		if other := s.obstacle(p); other != nil {
			end.culprits[other.Name] = true
			end.pinned = end.pinned || s.pinned[other.Name]
			end.why = cmp.Or(end.why, fmt.Sprintf("%s, but %s cannot be installed with %s", g, p, other))
			continue
		}
		undo := s.choose(p)
		below := s.search(plain, choice)
		if below == nil {
			return nil
		}
		undo()
		if !below.culprits[p.Name] {
			return below
		}
		delete(below.culprits, p.Name)
		maps.Copy(end.culprits, below.culprits)
		end.why, end.pinned = cmp.Or(end.why, below.why), end.pinned || below.pinned
	}
	if end.why == "" {
		end.why = fmt.Sprintf("%s, which is not available", g)
		if name := g.alternatives[0].name; s.pinned[name] {
			end.why, end.pinned = fmt.Sprintf("%s, but the lock holds %s", g, s.byName[name][0]), true
		}
	}
	return end
}

// candidates come in the dependency's own order, except that pins come first:
// a lock is extended, not rearranged.
func (s *solver) candidates(g goal) []*lock.Package {
	var pins, others []*lock.Package
	for _, r := range g.alternatives {
		for _, name := range s.names(r.name) {
			for _, p := range s.byName[name] {
				switch {
				case !g.metBy(p, r):
				case s.pinned[name]:
					pins = append(pins, p)
				default:
					others = append(others, p)
				}
			}
		}
	}
	return append(pins, others...)
}

// relations returns those in one of p's fields that the request does not waive.
func (s *solver) relations(p *lock.Package, field string) [][]relation {
	return slices.DeleteFunc(parseRelations(field), func(r []relation) bool { return s.request.waives(p.Name, r[0].name) })
}

// obstacle returns a chosen package that rules p out.
func (s *solver) obstacle(p *lock.Package) *lock.Package {
	if other := s.chosen[p.Name]; other != nil {
		return other
	}
	for _, b := range s.bans {
		if (b.name == p.Name || strings.Contains(p.Provides, b.name)) && meets(p, b.relation) {
			return b.by
		}
	}
	for _, conflict := range s.relations(p, p.Conflicts) {
		for _, name := range s.names(conflict[0].name) {
			if other := s.chosen[name]; other != nil && meets(other, conflict[0]) {
				return other
			}
		}
	}
	return nil
}

func (s *solver) choose(p *lock.Package) (undo func()) {
	plain, choices, bans := len(s.plain), len(s.choices), len(s.bans)
	s.chosen[p.Name] = p
	for _, conflict := range s.relations(p, p.Conflicts) {
		s.bans = append(s.bans, ban{p, conflict[0]})
	}
	for _, alternatives := range s.relations(p, p.Depends) {
		if len(alternatives) == 1 && len(s.providers[alternatives[0].name]) == 0 {
			s.plain = append(s.plain, goal{p, alternatives})
		} else {
			s.choices = append(s.choices, goal{p, alternatives})
		}
	}
	return func() {
		delete(s.chosen, p.Name)
		s.plain, s.choices, s.bans = s.plain[:plain], s.choices[:choices], s.bans[:bans]
	}
}
