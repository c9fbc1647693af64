package kmod

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// arrange puts modules in the kernel's link order, which settles who gets a
// device that two of them match. Of two with one name, one in updates/ wins.
func arrange(modules []*module, order []string) []*module {
	byName := map[string]*module{}
	for _, m := range modules {
		if old := byName[m.name]; old == nil || !strings.HasPrefix(old.path, "updates/") && strings.HasPrefix(m.path, "updates/") {
			byName[m.name] = m
		}
	}
	// Negative, so that a module which is not listed comes last.
	rank := map[string]int{}
	for i, file := range order {
		rank[plainName(file)] = i - len(order)
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *module) int {
		return cmp.Or(cmp.Compare(rank[a.path], rank[b.path]), cmp.Compare(a.path, b.path))
	})
}

// link works out each module's needs from the symbols that it uses.
func link(modules []*module) ([]*module, error) {
	owner := map[string]*module{}
	for _, m := range modules {
		for _, symbol := range m.exports {
			owner[symbol] = m
		}
	}
	direct, users := map[*module][]*module{}, map[*module]int{}
	for _, m := range modules {
		for _, symbol := range m.imports {
			if o := owner[symbol]; o != nil && !slices.Contains(direct[m], o) {
				direct[m] = append(direct[m], o)
				users[o]++
			}
		}
	}

	// Sort users before what they use.
	var sorted []*module
	rank := map[*module]int{}
	unused := slices.DeleteFunc(slices.Clone(modules), func(m *module) bool { return users[m] > 0 })
	for len(unused) > 0 {
		m := unused[len(unused)-1]
		unused = unused[:len(unused)-1]
		rank[m], sorted = len(sorted), append(sorted, m)
		for _, d := range direct[m] {
			if users[d]--; users[d] == 0 {
				unused = append(unused, d)
			}
		}
	}
	if i := slices.IndexFunc(modules, func(m *module) bool { return users[m] > 0 }); i >= 0 {
		return nil, fmt.Errorf("kernel modules depend on each other in a circle that leads to %s", modules[i].path)
	}

	for _, m := range slices.Backward(sorted) {
		for _, d := range direct[m] {
			m.needs = append(append(m.needs, d), d.needs...)
		}
		slices.SortFunc(m.needs, func(a, b *module) int { return rank[a] - rank[b] })
		m.needs = slices.Compact(m.needs)
	}
	return modules, nil
}
