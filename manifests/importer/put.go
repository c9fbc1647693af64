package importer

import (
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// login matches a password within text: in a URL, or after a flag or a name that says so.
var login = regexp.MustCompile(`(?i)://[^/\s]*@|[^\s:/]+:[^\s/]+@|(password|passwd|secret|token)=`)

func holdsSecret(v any) bool {
	text := vars.Text(v)
	return strings.Contains(strings.ToLower(text), vars.Withheld) || strings.ContainsAny(text, "@=") && login.MatchString(text)
}

// put is the only way from a variable into the manifest.
func (u use) put(t target, path []string, v any) {
	if m, ok := v.(map[string]any); ok && len(m) > 0 {
		for _, key := range vars.Keys(m) {
			u.put(t, append(slices.Clip(path), key), m[key])
		}
		return
	}
	s := &setting{path: path, value: v, at: u.def.At, from: u.variable, depth: max(strings.Count(t.Key, ".")+1, min(2, len(path)))}
	into := u.run.cluster
	if t.perNode() {
		into, s.path, s.depth = u.host.settings, path[1:], s.depth-1
	}
	old := into[s.id()]
	switch _, list := v.([]any); {
	case u.unresolved(v, t.Key):
	case holdsSecret(path), holdsSecret(v):
		u.lose("holds a secret, which is never copied; add what is missing to %s yourself", shownKey(t.Key))
	case t.perNode() && !u.host.takes(s):
		u.variable.settle(NotNeeded, "is set for no machine that it would have an effect on")
	case t.perNode() && u.host.name == "" && s.personal():
		u.lose("is one machine's, and the input does not name that machine; add it under nodes")
	case old != nil && old.from == u.variable && !list && !t.perNode() && !reflect.DeepEqual(old.value, v):
		u.lose("differs between machines, and %s holds for all; the value at %s is used", t.Key, old.at)
	default:
		s.stock = !u.variable.changed && u.run.isStock(t, path, v)
		into.set(s)
		u.variable.settle(Default, "")
		if s.stock {
			u.variable.stockKey = shownKey(strings.Join(path, "."))
		}
	}
}

func (c *conversion) isStock(t target, path []string, v any) bool {
	stock := t.Default
	if stock == nil && !t.perNode() {
		stock = c.stockTree
		for _, key := range path {
			m, _ := stock.(map[string]any)
			stock = m[key]
		}
	}
	if stock == nil {
		return false
	}
	a, _ := json.Marshal(stock)
	b, _ := json.Marshal(v)
	return string(a) == string(b)
}

// setting is one scalar or list of the manifest.
type setting struct {
	path  []string
	value any
	at    manifests.Position
	// from is nil for what no variable decides, and more has the variables that added to a list.
	from *Variable
	more []*Variable
	// depth is how much of the path the report shows.
	depth int
	// A stock setting is Kiln's default, so it is not written. A vital one is never left out.
	stock, vital, refused bool
}

// settings are the cluster's or one machine's, by id.
type settings map[string]*setting

func (s *setting) id() string { return strings.Join(s.path, "\x00") }

// set adds to a list of the manifest's own, and replaces all else.
func (all settings) set(s *setting) {
	list, isList := s.value.([]any)
	if old := all[s.id()]; isList && !slices.Contains(s.path, "config") {
		if old != nil {
			earlier, _ := old.value.([]any)
			list, s.vital = slices.Concat(earlier, list), old.vital
			if s.more = old.more; old.from != nil && old.from != s.from {
				s.more = append(s.more, old.from)
			}
		}
		seen := map[string]bool{}
		s.value = slices.DeleteFunc(slices.Clone(list), func(item any) bool {
			text := vars.Text(item)
			defer func() { seen[text] = true }()
			return seen[text]
		})
	} else if old != nil && old.from != nil && s.from != nil && old.from != s.from {
		if old.from.replacedBy = s.from.Name; reflect.DeepEqual(old.value, s.value) {
			s.more = old.variables()
		}
	}
	all[s.id()] = s
}

// personal reports whether a per-node setting can stand only on a named node.
func (s *setting) personal() bool {
	return slices.Contains([]string{"ip", "accessIP", "publicName"}, s.path[0])
}

// takes reports whether a per-node setting means anything on the machine.
func (h *host) takes(s *setting) bool {
	switch s.path[0] {
	case "labels", "taints", "kubelet", "kubeadm", "containerd":
		return h.plays(manifests.ControlPlane, manifests.Worker)
	case "accessIP", "publicName":
		return h.plays(manifests.ControlPlane)
	}
	return true
}
