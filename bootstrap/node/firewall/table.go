package firewall

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
)

// Sets have no names, and maps have names and a typeof. Those that nft 1.1.2 or later has
// written in other ways crash the older nft of other programs on the node.

// leaving is after Services are resolved and before sources are masqueraded. Unlike forward, it also sees what IPVS sends on.
const leaving = "postrouting priority 90"

// table is a family and a name.
type table string

type chain struct {
	// hook is empty for a chain that others lead to.
	name, hook string
	rules      []string
}

// script replaces the rules. It leaves the hooks in place, since a packet could slip between an old one and a new, and the elements of maps too.
func (t table) script(declarations string, chains ...chain) string {
	var made, rules strings.Builder
	for _, c := range chains {
		if c.hook == "" {
			fmt.Fprintf(&made, "add chain %s %s\n", t, c.name)
		} else {
			fmt.Fprintf(&made, "add chain %s %s { type filter hook %s; }\n", t, c.name, c.hook)
		}
		for _, rule := range c.rules {
			fmt.Fprintf(&rules, "add rule %s %s %s\n", t, c.name, rule)
		}
	}
	return fmt.Sprintf("add table %s\nflush table %[1]s\n%s%s%s", t, declarations, &made, &rules)
}

func (t table) deletion() string { return fmt.Sprintf("add table %s\ndelete table %[1]s\n", t) }

// eachFamily has a rule for each family among the subnets: before, a match of the field, and after.
func eachFamily(before, field string, subnets []netip.Prefix, after string) (rules []string) {
	elements := map[bool][]string{}
	var wider netip.Prefix
	// The elements of a set must not overlap.
	for _, p := range slices.SortedFunc(slices.Values(subnets), netip.Prefix.Compare) {
		if p.IsValid() && !wider.Overlaps(p) {
			wider, elements[p.Addr().Is4()] = p, append(elements[p.Addr().Is4()], p.String())
		}
	}
	for i, family := range []string{"ip", "ip6"} {
		if set := elements[i == 0]; set != nil {
			rules = append(rules, fmt.Sprintf("%s %s %s { %s } %s", before, family, field, strings.Join(set, ", "), after))
		}
	}
	return rules
}

// written is a script that the kernel has.
type written struct {
	script string
	at     time.Time
}

// stale is true now and then, in case something else has changed the rules.
func (w *written) stale() bool { return time.Since(w.at) >= control.Resync }

// write runs a script unless it is the last one again, and more in the same transaction.
func (w *written) write(ctx context.Context, script, more string) error {
	stale, at := w.stale(), time.Now()
	if !stale && script == w.script {
		script = ""
	}
	if script+more == "" {
		return nil
	}
	if err := host.Nft(ctx, script+more); err != nil {
		*w = written{}
		return err
	}
	if w.script = cmp.Or(script, w.script); stale {
		w.at = at
	}
	return nil
}
