package importer

import (
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// credit tells each variable where it ended up.
func credit(all []placed) {
	for _, p := range all {
		for _, s := range p.settings {
			if s.from == nil {
				continue
			}
			shown := slices.Clone(p.path[:len(p.path)-len(s.path)+s.depth])
			if shown[0] == "nodes" {
				shown[1] = "*"
			}
			for _, v := range s.variables() {
				v.settle(Mapped, "")
				v.addKey(strings.Join(shown, "."))
			}
		}
	}
}

// creditServants settles the variables that go into a key by way of others, now that it is known which keys are there.
func (c *conversion) creditServants(all []placed) {
	for _, name := range vars.Keys(c.variables) {
		v := c.variables[name]
		for _, keys := range v.serves {
			found, key := placesOf(all, keys), strings.Fields(keys)[0]
			for _, place := range found {
				v.settle(Mapped, "")
				v.addKey(place)
			}
			switch lost := c.lostWith(key); {
			case len(found) > 0, v.Status == Unsupported:
			case lost != "":
				v.settle(Unsupported, "is left out with "+lost+", so "+key+" is not in the manifest")
			default:
				v.settle(NotNeeded, "Kiln's default stands for "+key)
			}
		}
	}
}

// placesOf lists where the manifest has the first of some keys that it has at all. A setting of nodes.* may be written for several.
func placesOf(all []placed, keys string) (found []string) {
	for key := range strings.FieldsSeq(keys) {
		want := strings.Split(key, ".")
		perNode := strings.HasPrefix(key, "nodes.*.")
		for _, p := range all {
			if len(p.path) < len(want) {
				continue
			}
			switch have := p.path[:len(want)]; {
			case slices.Equal(have, want), perNode && have[0] == "nodes" && slices.Equal(have[2:], want[2:]):
				found = append(found, key)
			case perNode && (have[0] == "roles" || have[1] == "node") && slices.Equal(have[2:], want[2:]):
				found = append(found, strings.Join(have, "."))
			}
		}
		if len(found) > 0 {
			break
		}
	}
	return found
}

// lostWith names a variable that was to set the key, or a part of it, and is not supported.
func (c *conversion) lostWith(key string) string {
	for _, name := range vars.Keys(c.variables) {
		v := c.variables[name]
		if v.Status == Unsupported && slices.ContainsFunc(v.targets, func(target string) bool { return strings.HasPrefix(target+".", key+".") }) {
			return name
		}
	}
	return ""
}
