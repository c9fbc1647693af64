package maintscript

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/kiln/kiln/layers/tree"
)

const alternativesDir = "/etc/alternatives/"

// alternative is one package's offer for a name such as editor.
type alternative struct {
	priority int
	// links has the master first.
	links []alternativeLink
}

type alternativeLink struct{ link, name, target string }

func updateAlternatives(c call) status {
	args := slices.DeleteFunc(slices.Clone(c.operands), func(arg string) bool { return arg == "--quiet" || arg == "--force" || arg == "--verbose" })
	if len(args) < 2 || !known(args...) {
		return c.leftOver()
	}
	name := args[1]
	offers := slices.Clone(c.alternatives[name])
	named := func(a alternative) bool { return len(args) > 2 && a.links[0].target == args[2] }
	switch args[0] {
	case "--install":
		offer, ok := parseAlternative(args[1:])
		if !ok {
			return c.leftOver()
		}
		name = offer.links[0].name
		offers = append(slices.Clone(c.alternatives[name]), offer)
	case "--set":
		if i := slices.IndexFunc(offers, named); i >= 0 {
			offers[i].priority = 1 << 30
		}
	case "--remove":
		offers = slices.DeleteFunc(offers, named)
	case "--remove-all":
		offers = nil
	case "--auto":
	case "--list", "--query", "--display":
		if len(offers) == 0 {
			return 2
		}
		return c.println(unknown)
	default:
		return c.leftOver()
	}
	old := c.alternatives[name]
	if c.skipped {
		c.alternatives[name] = offers
	} else if len(old)+len(offers) > 0 && c.may() {
		c.alternatives[name] = offers
		c.relink(best(old), best(offers))
	}
	return success
}

func parseAlternative(args []string) (a alternative, ok bool) {
	if len(args)%4 != 0 || len(args) == 0 {
		return a, false
	}
	priority, err := strconv.Atoi(args[3])
	a = alternative{priority, []alternativeLink{{args[0], args[1], args[2]}}}
	for slave := range slices.Chunk(args[4:], 4) {
		if slave[0] != "--slave" {
			return a, false
		}
		a.links = append(a.links, alternativeLink{slave[1], slave[2], slave[3]})
	}
	return a, err == nil
}

func best(offers []alternative) []alternativeLink {
	if len(offers) == 0 {
		return nil
	}
	return slices.MaxFunc(offers, func(a, b alternative) int { return cmp.Compare(a.priority, b.priority) }).links
}

func (c call) relink(old, now []alternativeLink) {
	for _, l := range old {
		for _, name := range []string{l.link, alternativesDir + l.name} {
			if e, ok := c.lstat(name); ok && e.Kind == tree.Symlink {
				c.remove(e)
			}
		}
	}
	for _, l := range now {
		// A manual page is not there, and a real file is never replaced.
		_, offered := c.Tree.Follow(l.target)
		if e, taken := c.lstat(l.link); offered && (!taken || e.Kind == tree.Symlink) {
			c.put(symlink(alternativesDir+l.name, l.target))
			c.put(symlink(l.link, alternativesDir+l.name))
		}
	}
}
