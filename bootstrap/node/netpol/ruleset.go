package netpol

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Each family has a table of this name.
const (
	table        = "kiln-policy"
	inet         = "inet"
	bridgeFamily = "bridge"
)

var tableFamilies = []string{bridgeFamily, inet}

type chainID struct{ family, name string }

func (id chainID) String() string { return id.family + " " + table + " " + id.name }

type chain struct {
	// hook is empty for a chain that others lead to.
	hook string
	// key makes it a map from that field to verdicts, with elements for rules. Every ruleset that is not empty has the same maps.
	key   string
	rules string
}

// unread stands for a chain in the kernel whose rules are not known, and so differs from every other.
var unread = chain{rules: "?"}

func newChain(hook string, rules []string) chain {
	return chain{hook: hook, rules: strings.Join(rules, "\n")}
}

func newMap(key string, elements []string) chain {
	if len(elements) == 0 {
		return chain{key: key}
	}
	return chain{key: key, rules: set(elements)}
}

// digest is long enough that nobody can write a policy whose chain has the name of another's.
func digest(text string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(text))) }

// ruleset is empty for no tables at all.
type ruleset map[chainID]chain

// script is the transaction that makes want of r, or nothing. It touches only the chains that differ,
// and leaves the hooks in place, since a packet could slip between an old one and a new.
func (r ruleset) script(want ruleset) string {
	if maps.Equal(r, want) {
		return ""
	}
	var chains, rules, deletions strings.Builder
	for _, family := range tableFamilies {
		fmt.Fprintf(&chains, "add table %s %s\n", family, table)
		if len(want) == 0 {
			fmt.Fprintf(&chains, "delete table %s %s\n", family, table)
		}
	}
	if len(want) == 0 {
		return chains.String()
	}
	for _, id := range r.ids() {
		c, stays := want[id]
		if c.key == "" && (!stays || c != r[id]) {
			fmt.Fprintf(&chains, "flush chain %s\n", id)
		}
		if !stays {
			fmt.Fprintf(&deletions, "delete chain %s\n", id)
		}
	}
	for _, id := range want.ids() {
		c := want[id]
		if old, exists := r[id]; exists && old == c {
			continue
		}
		part := "rule"
		switch {
		case c.key != "":
			part = "element"
			fmt.Fprintf(&chains, "add map %s { typeof %s : verdict; }\nflush map %[1]s\n", id, c.key)
		case c.hook == "":
			fmt.Fprintf(&chains, "add chain %s\n", id)
		default:
			fmt.Fprintf(&chains, "add chain %s { type filter hook %s; policy accept; }\n", id, c.hook)
		}
		for rule := range strings.Lines(c.rules) {
			fmt.Fprintf(&rules, "add %s %s %s\n", part, id, strings.TrimSuffix(rule, "\n"))
		}
	}
	return chains.String() + rules.String() + deletions.String()
}

func (r ruleset) ids() []chainID {
	return slices.SortedFunc(maps.Keys(r), func(a, b chainID) int { return cmp.Or(cmp.Compare(a.family, b.family), cmp.Compare(a.name, b.name)) })
}
