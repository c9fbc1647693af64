package debian

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/test/must"
)

func index(specs ...string) (packages []lock.Package) {
	for _, spec := range specs {
		_, _, text := control(spec)
		for p := range paragraphs(text + "Filename: f\nSize: 1\nSHA256: " + strings.Repeat("0", 64)) {
			packages = append(packages, must.Get(parsePackage(p)))
		}
	}
	return packages
}

func TestSolve(t *testing.T) {
	for name, c := range map[string]struct {
		index []string
		want  string
	}{
		"pre-depends, cycles and qualifiers": {[]string{"a; Pre-Depends: b:any; Depends: c", "b; Depends: a", "c"}, "a 1 b 1 c 1"},
		"no recommends":                      {[]string{"a; Recommends: b", "b"}, "a 1"},
		"Debian's order of versions":         {[]string{"a 9", "a 1:1~rc1", "a 1:1", "a 10"}, "a 1:1"},
		"an older version if need be":        {[]string{"a; Depends: b, c", "b 1", "b 2", "c; Depends: b (<< 2)"}, "a 1 b 1 c 1"},
		"the first alternative":              {[]string{"a; Depends: gone | c | b", "b", "c"}, "a 1 c 1"},
		"an alternative needed anyway":       {[]string{"a; Depends: b | c, d", "b", "c", "d; Depends: c"}, "a 1 c 1 d 1"},
		"an alternative that can be had":     {[]string{"a; Depends: b | c", "b; Depends: gone", "c"}, "a 1 c 1"},
		"real before virtual":                {[]string{"a; Depends: z", "b; Provides: z", "z"}, "a 1 z 1"},
		"versioned virtual":                  {[]string{"a; Depends: v (>= 2)", "b 3; Provides: v", "c; Provides: v (= 1)", "d; Provides: v (= 2)"}, "a 1 d 1"},
		"conflict, either way round":         {[]string{"a; Depends: b | c | d; Conflicts: b", "b", "c; Breaks: a (<= 1)", "d; Breaks: a (>> 1)"}, "a 1 d 1"},
		"conflict with its own virtual":      {[]string{"a; Depends: b | c; Provides: v; Conflicts: v", "b; Provides: v", "c"}, "a 1 c 1"},
		"waived":                             {[]string{"a; Depends: debconf | b, c", "b", "c", "debconf"}, "a 1 c 1"},
		"waived conflict":                    {[]string{"a; Depends: b; Conflicts: debts", "b; Provides: debts; Conflicts: debts"}, "a 1 b 1"},
		"missing":                            {[]string{"a; Depends: b", "b; Depends: c (>= 2) | d", "c"}, "b 1 needs c (>= 2) or d, which is not available"},
		"impossible":                         {[]string{"a; Depends: b, c", "b; Conflicts: c", "c"}, "a 1 needs c, but c 1 cannot be installed with b 1"},
	} {
		packages, end := newUniverse(index(c.index...), nil).solve(Request{Packages: []string{"a"}, Without: map[string][]string{"*": {"deb*"}}})
		got := list(packages)
		if end != nil {
			got = end.why
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestChoicesThatDoNotMatterAreNotRetried(t *testing.T) {
	specs, depends := []string{"z; Depends: gone"}, ""
	for i := range 60 {
		specs, depends = append(specs, fmt.Sprintf("p%d 1", i), fmt.Sprintf("p%d 2", i)), depends+fmt.Sprintf("p%d, ", i)
	}
	_, end := newUniverse(index(append(specs, "a; Depends: "+depends+"z")...), nil).solve(want("a"))
	if end == nil || end.why != "z 1 needs gone, which is not available" {
		t.Error(end)
	}
}

// consistent is the definition of a solution, with no search in it.
func consistent(set []lock.Package) bool {
	for i, p := range set {
		met := func(skip int) func(relation) bool {
			return func(r relation) bool {
				return slices.ContainsFunc(set, func(o lock.Package) bool { return (skip < 0 || o != set[skip]) && meets(&o, r) })
			}
		}
		for _, alternatives := range parseRelations(p.Depends) {
			if !slices.ContainsFunc(alternatives, met(-1)) {
				return false
			}
		}
		if slices.ContainsFunc(slices.Concat(parseRelations(p.Conflicts)...), met(i)) ||
			slices.ContainsFunc(set[:i], func(o lock.Package) bool { return o.Name == p.Name }) {
			return false
		}
	}
	return slices.ContainsFunc(set, func(p lock.Package) bool { return p.Name == "a" })
}

func TestSolverAgreesWithBruteForce(t *testing.T) {
	relations := func(separator string, of *rapid.Generator[string], least int) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(of, least, 2), func(s []string) string { return strings.Join(s, separator) })
	}
	one := rapid.StringMatching(`[a-dv]( \((=|<<|>=) [12]\))?`)
	rapid.Check(t, func(t *rapid.T) {
		var all []lock.Package
		for i := range 8 {
			all = append(all, lock.Package{
				Name: "abcd"[i/2 : i/2+1], Version: fmt.Sprint(1 + i%2), Depends: relations(", ", relations(" | ", one, 1), 0).Draw(t, "depends"),
				Conflicts: relations(", ", one, 0).Draw(t, "conflicts"), Provides: rapid.SampledFrom([]string{"", "v", "v (= 2)", "b"}).Draw(t, "provides"),
			})
		}
		possible := false
		for mask := range 1 << len(all) {
			possible = possible || consistent(slices.DeleteFunc(slices.Clone(all), func(p lock.Package) bool { return mask>>slices.Index(all, p)&1 == 0 }))
		}
		got, end := newUniverse(all, nil).solve(want("a"))
		if (end == nil) != possible || possible && !consistent(got) {
			t.Fatalf("possible: %v; got %v, %v", possible, got, end)
		}
		if _, err := Select(got, want("a")); possible && err != nil {
			t.Fatalf("the result does not serve as a lock: %v", err)
		}
	})
}
