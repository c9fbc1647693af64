// Package hiera reads Puppet's data for the kubernetes module, and finds the machines in it.
package hiera

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// Prefix begins the module's keys.
const Prefix = "kubernetes::"

// Data is a site's Hiera data.
type Data struct {
	Nodes []*Node
	// Vars is every key of every file, whether or not it reaches a node.
	Vars     []*vars.Var
	Warnings manifests.Problems
	// Defaults are the module's.
	Defaults vars.Set
	// Referenced holds the keys that other values look up.
	Referenced map[string]bool

	levels []level
	parsed map[string]vars.Set
	facts  map[string]string
}

// Node is a machine, or without a name a kind of machine.
type Node struct {
	Name string
	At   manifests.Position
	// Member is set for a machine that etcd_initial_cluster lists.
	Member bool
	facts  map[string]string
	// files go from the strongest to the weakest.
	files []*file
}

// Load reads a hiera.yaml, a folder, or data files of which the first is the strongest.
// Facts choose among the files of a level.
func Load(paths []string, facts map[string]string) (*Data, error) {
	d := &Data{Referenced: map[string]bool{}, parsed: map[string]vars.Set{}, facts: map[string]string{}}
	for name, value := range facts {
		d.facts[factName(name)] = value
	}
	var loose []*file
	for _, path := range paths {
		files, err := d.open(path)
		if err != nil {
			return nil, err
		}
		loose = append(loose, files...)
	}
	d.arrange(loose)
	if !slices.ContainsFunc(d.Vars, func(v *vars.Var) bool { return strings.HasPrefix(v.Name, Prefix) }) {
		return nil, vars.Errorf(vars.Line(paths[0], 1), "no key here begins with %s; name the hiera.yaml, the folder or the files that configure the module", Prefix)
	}
	return d, d.findNodes(vars.Line(paths[0], 1))
}

func (d *Data) warn(at manifests.Position, format string, args ...any) {
	if note := vars.Notef(at, format, args...); !slices.Contains(d.Warnings, note) {
		d.Warnings = append(d.Warnings, note)
	}
}

// open returns the data files that no hierarchy puts in order.
func (d *Data) open(path string) (loose []*file, err error) {
	if _, err := os.Stat(filepath.Join(path, "hiera.yaml")); err == nil {
		path = filepath.Join(path, "hiera.yaml")
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		err = d.walk(path, func(name string) error {
			f, err := d.read(filepath.Join(path, name))
			loose = append(loose, f)
			return err
		})
		return loose, err
	}
	f, err := d.read(path)
	if err != nil || !f.isConfig() {
		return []*file{f}, err
	}
	top, at := map[string]any{}, vars.Line(path, 1)
	for name, v := range f.vars {
		if top[name] = v.Value; strings.HasSuffix(name, "hierarchy") {
			at = v.At
		}
	}
	return nil, d.readHierarchy(path, top, at)
}

// arrange makes up a hierarchy: machines' own files, then those of roles, the rest, and common.
func (d *Data) arrange(loose []*file) {
	members := map[string]bool{}
	for _, v := range d.Vars {
		if v.Name == Prefix+"etcd_initial_cluster" {
			for _, m := range Members(v.Value) {
				members[short(m.Name)] = true
			}
		}
	}
	nodes, roles := level{pattern: "the machines' files"}, level{pattern: "the roles' files"}
	var rest, last []level
	for _, f := range loose {
		stem := strings.TrimSuffix(filepath.Base(f.path), filepath.Ext(f.path))
		ofRole := slices.Contains([]string{"controller", "master", "worker", "node"}, strings.TrimSuffix(stem, "s"))
		switch folder := filepath.Base(filepath.Dir(f.path)); {
		case stem == "common":
			last = append(last, level{files: []*file{f}})
		case f.givesRole() && len(loose) > 1 && (ofRole || strings.HasPrefix(folder, "role")):
			f.facts["role"], roles.files = stem, append(roles.files, f)
		case members[short(stem)], folder == "nodes", folder == "hosts", f.givesRole() && len(loose) > 1:
			f.facts[nodeFact], nodes.files = stem, append(nodes.files, f)
		default:
			rest = append(rest, level{files: []*file{f}})
		}
	}
	d.levels = slices.Concat([]level{nodes, roles}, rest, last, d.levels)
}

func short(name string) string {
	first, _, _ := strings.Cut(name, ".")
	return first
}

func (d *Data) findNodes(start manifests.Position) error {
	byName := map[string]*Node{}
	named := func(name string, at manifests.Position) *Node {
		n := byName[short(name)]
		// Two full names with one first label are two machines.
		if n == nil || n.Name != name && n.Name != short(name) && name != short(name) {
			n = &Node{Name: name, At: at, facts: map[string]string{}}
			byName[short(name)], d.Nodes = n, append(d.Nodes, n)
		}
		return n
	}
	var kinds []*Node
	for _, l := range d.levels {
		for _, f := range l.files {
			if name, ok := f.facts[nodeFact]; ok {
				// A site's own facts, such as role, are often written into the machine's data.
				n := named(name, vars.Line(f.path, 1))
				for key, v := range f.vars {
					if text, ok := v.Value.(string); ok && !strings.Contains(key, "::") && !vars.IsSecret(key) {
						n.facts[key] = text
					}
				}
			} else if len(f.facts) > 0 && f.givesRole() {
				kinds = append(kinds, &Node{At: vars.Line(f.path, 1), facts: f.facts})
			}
		}
	}
	if len(kinds) == 0 {
		kinds = []*Node{{At: start}}
	}
	for _, n := range slices.Concat(d.Nodes, kinds) {
		if err := d.choose(n); err != nil {
			return err
		}
		if v := d.Var(n, Prefix+"etcd_initial_cluster"); v != nil {
			for _, m := range Members(d.Value(n, v.Name)) {
				named(m.Name, v.At).Member = true
			}
		}
	}
	return d.join(kinds)
}

// join gives etcd's members the data of controllers, and keeps the kinds that no machine is of.
func (d *Data) join(kinds []*Node) error {
	controller := slices.IndexFunc(kinds, func(n *Node) bool { return d.Value(n, Prefix+"controller") == true })
	used := map[*file]bool{}
	for _, n := range d.Nodes {
		if n.Member && controller >= 0 {
			own := n.facts
			n.facts = map[string]string{}
			maps.Copy(n.facts, kinds[controller].facts)
			maps.Copy(n.facts, own)
		}
		if err := d.choose(n); err != nil {
			return err
		}
		for _, f := range n.files {
			used[f] = true
		}
	}
	for _, n := range kinds {
		if len(d.Nodes) == 0 || slices.ContainsFunc(n.files, func(f *file) bool { return !used[f] && f.givesRole() }) {
			d.Nodes = append(d.Nodes, n)
		}
	}
	return nil
}

// choose picks the node's files. Where a fact is not known, the only value that
// leads to the module's keys is taken; among several, the user must say.
func (d *Data) choose(n *Node) error {
	n.files = nil
	for _, l := range d.levels {
		var open []*file
		for _, f := range l.files {
			switch fits, certain := d.fits(n, f); {
			case fits && certain:
				n.files = append(n.files, f)
			case fits && f.concernsModule() && !f.givesRole():
				open = append(open, f)
			}
		}
		if len(open) == 0 {
			continue
		}
		for _, f := range open[1:] {
			if !maps.Equal(f.facts, open[0].facts) {
				return vars.Errorf(vars.Line(f.path, 1), "this and %s both set the module's keys, and facts choose between them; say which, with %s",
					open[0].path, flags(f.facts))
			}
		}
		d.warn(manifests.Position{File: open[0].path}, "is taken to hold for every machine, as if you gave %s", flags(open[0].facts))
		n.files = append(n.files, open...)
	}
	return nil
}

func (d *Data) fits(n *Node, f *file) (fits, certain bool) {
	if name, ok := f.facts[nodeFact]; ok && name != n.Name && name != short(n.Name) && short(name) != n.Name {
		return false, true
	}
	certain = true
	for fact, want := range f.facts {
		have, known := d.fact(n, fact)
		if fact != nodeFact && known && have != want {
			return false, true
		}
		certain = certain && known
	}
	return true, certain
}

func (d *Data) fact(n *Node, name string) (string, bool) {
	if name == nodeFact {
		return n.Name, n.Name != ""
	}
	if value, ok := n.facts[name]; ok {
		return value, true
	}
	value, ok := d.facts[name]
	return value, ok
}

func flags(facts map[string]string) string {
	var all []string
	for _, name := range vars.Keys(facts) {
		all = append(all, "--fact "+name+"="+facts[name])
	}
	return strings.Join(all, " ")
}
