package importer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/importer/internal/jinja"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// conversion is one import under way.
type conversion struct {
	*site
	table   *table
	cluster settings
	// stock is the manifest that sets nothing, and stockTree the same as JSON has it.
	stock     manifests.Manifest
	stockTree map[string]any
	variables map[string]*Variable
	// implicit has what became of the installer's defaults.
	implicit []*Variable
	changes  []string
	planes   []any
	hasLB    bool
	// fatal has the mistakes in the input that would give another cluster.
	fatal manifests.Problems
	// sharing counts the machines with each ansible_host.
	sharing     map[string]int
	expressions map[string]jinja.Template
}

func newConversion(s *site, t *table) (*conversion, error) {
	c := &conversion{site: s, table: t, cluster: settings{}, variables: map[string]*Variable{}, expressions: map[string]jinja.Template{}}
	var err error
	if c.stock, err = manifests.Parse("defaults", []byte("{apiVersion: "+manifests.APIVersion+", name: default}"), nil); err != nil {
		return nil, err
	}
	data, err := json.Marshal(c.stock)
	// A cluster-wide value is the first control plane's.
	slices.SortStableFunc(s.hosts, func(a, b *host) int {
		return cmp.Compare(slices.Index(b.runs, manifests.ControlPlane), slices.Index(a.runs, manifests.ControlPlane))
	})
	for _, h := range s.playing(manifests.ControlPlane) {
		c.planes = append(c.planes, h.name)
	}
	c.fix("apiVersion", manifests.APIVersion)
	c.fix("name", t.Name)
	if c.hasLB = len(s.playing(manifests.LB)) > 0; c.hasLB {
		c.fix("image.layers", []any{"lb"})
		c.fix("cluster.endpoint.mode", "lb")
	}
	if len(s.playing(manifests.NFS)) > 0 {
		c.fix("image.layers", []any{"nfs"})
	}
	return c, cmp.Or(err, json.Unmarshal(data, &c.stockTree))
}

// fix sets a key that no variable decides.
func (c *conversion) fix(key string, v any) {
	c.cluster.set(&setting{path: strings.Split(key, "."), value: v, at: c.at, vital: true})
}

func (c *conversion) change(text string) {
	if text = c.table.advise(text); !slices.Contains(c.changes, text) {
		c.changes = append(c.changes, text)
	}
}

func (c *conversion) applyRules() {
	for _, v := range c.defined {
		if c.variables[v.Name] == nil {
			c.variables[v.Name] = &Variable{Name: v.Name, Position: v.At}
		}
	}
	for name := range c.table.defaults {
		if c.variables[name] == nil {
			c.variables[name] = &Variable{Name: name, implicit: true}
		}
	}
	names, rules, places := vars.Keys(c.variables), map[string][]*rule{}, map[string]int{}
	for _, name := range names {
		rules[name], places[name] = c.table.rulesFor(name)
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(places[a], places[b]) })
	// The first change is the version, which a variable may know better.
	c.change(fmt.Sprintf(c.table.Version, c.stock.Image.Kubernetes))
	for _, name := range names {
		c.applyTo(c.variables[name], rules[name])
	}
}

func (c *conversion) applyTo(v *Variable, rules []*rule) {
	perNode := slices.ContainsFunc(rules, func(r *rule) bool { return r.On != "" || r.perNode() || slices.ContainsFunc(r.Also, target.perNode) })
	byDefault, seen := c.table.defaults[v.Name], map[*vars.Var]bool{}
	implicit := &Variable{Name: v.Name, implicit: true}
	c.implicit = append(c.implicit, implicit)
	for _, h := range c.hosts {
		def := h.lookup(v.Name)
		if def == nil && perNode && byDefault != nil {
			c.use(h, byDefault, implicit, rules)
		}
		if def == nil || seen[def] && !perNode {
			continue
		}
		if len(seen) == 0 {
			v.Position, v.reached = def.At, true
		}
		seen[def] = true
		c.use(h, def, v, rules)
	}
	if !v.reached && !perNode && byDefault != nil {
		c.use(c.hosts[0], byDefault, implicit, rules)
	}
}

// use is one variable on one machine.
type use struct {
	run      *conversion
	host     *host
	def      *vars.Var
	variable *Variable
	value    any
}

func (c *conversion) use(h *host, def *vars.Var, v *Variable, rules []*rule) {
	u := use{c, h, def, v, h.value(def.Name)}
	// A fact is what an address is expected to be.
	unknown, found := vars.FindUnknown(u.value)
	if found && (unknown.Fact == "" || !slices.ContainsFunc(rules, func(r *rule) bool { return r.As == "address" })) {
		v.Unresolved = unknown.Why
	}
	for _, r := range rules {
		if holds, _ := u.holds(r.If); holds {
			u.apply(r)
			return
		}
	}
}

func (u use) evaluate(expression string) any {
	if u.run.expressions[expression] == nil {
		u.run.expressions[expression] = jinja.Parse("{{ " + expression + " }}")
	}
	return u.run.expressions[expression](func(name string) any {
		switch name {
		case "value":
			return u.value
		case "control_planes":
			return u.run.planes
		case "has_lb":
			return u.run.hasLB
		}
		return u.host.value(u.run.table.Prefix + name)
	})
}

// holds takes what is not set for false. What cannot be resolved is not certain.
func (u use) holds(condition string) (holds, certain bool) {
	if condition == "" {
		return true, true
	}
	v := u.evaluate(condition)
	if unknown, ok := v.(vars.Unknown); ok {
		return false, unknown.Undefined
	}
	return jinja.Truthy(v) && !isOff(v), true
}

func (u use) apply(r *rule) {
	switch needed, certain := u.holds(r.Needs); {
	case !certain:
		u.lose("has an effect only with %s, which Kiln cannot resolve; give that a value", r.Needs)
	case !needed:
		u.variable.settle(NotNeeded, "has an effect only with "+r.Needs)
	case r.Unneeded != "":
		u.variable.settle(NotNeeded, u.run.table.advise(r.Unneeded))
	case r.Same != "":
		u.variable.settle(Default, r.Same)
	case r.Read != "" && u.variable.implicit:
	case r.Read != "" && u.variable.Unresolved != "":
		u.unresolved(u.value, r.Read)
	case r.Read != "":
		u.variable.serve(r.Read)
	case r.If == "" && vars.Empty(u.value), r.If == "" && r.Unsupported != "" && u.value != 0 && isOff(u.value):
		u.variable.settle(Default, "is off or empty")
	case r.Unsupported != "":
		u.lose("%s", r.Unsupported)
	case r.On != "" && !u.host.plays(r.On):
		u.variable.settle(NotNeeded, fmt.Sprintf("is set for no machine that runs %s", r.On))
	default:
		u.variable.changed = u.variable.changed || r.Change != "" && !u.variable.implicit
		for _, t := range append([]target{r.target}, r.Also...) {
			u.assign(t)
		}
	}
	if needed, _ := u.holds(r.Needs); needed && r.Change != "" {
		// After the version, nothing matters more than the pod network.
		if text := u.run.table.advise(r.Change); r.Key == "cluster.network.plugin" && !slices.Contains(u.run.changes, text) {
			u.run.changes = slices.Insert(u.run.changes, 1, text)
		}
		u.run.change(r.Change)
	}
}

// lose reports that the variable, or a part of it, is not in the manifest.
func (u use) lose(format string, args ...any) {
	u.variable.settle(Unsupported, u.run.table.advise(fmt.Sprintf(format, args...)))
}

// refuse stops the import at a variable.
func (c *conversion) refuse(def *vars.Var, format string, args ...any) {
	problem := vars.Notef(def.At, format, args...)
	if problem.Path = def.Name; !slices.Contains(c.fatal, problem) {
		c.fatal = append(c.fatal, problem)
	}
}

func (u use) unresolved(v any, key string) bool {
	unknown, found := vars.FindUnknown(v)
	if found {
		u.variable.Unresolved = unknown.Why
		u.lose("%s; give it a plain value, or set %s yourself", unknown.Why, shownKey(key))
	}
	return found
}

func shownKey(key string) string {
	if key == "node" {
		return "nodes.*.ip"
	}
	if rest, ok := strings.CutPrefix(key, "node."); ok {
		return "nodes.*." + rest
	}
	return key
}

func (u use) assign(t target) {
	if key := shownKey(t.Key); !slices.Contains(u.variable.targets, key) {
		u.variable.targets = append(u.variable.targets, key)
	}
	v := u.value
	if t.Value != "" {
		v = u.evaluate(t.Value)
	}
	// Where one entry of a mapping cannot be resolved, the others still count.
	_, mapping := v.(map[string]any)
	if unknown, _ := v.(vars.Unknown); !mapping && (unknown.Fact == "" || t.As != "address" && t.As != "sshAddress") && u.unresolved(v, t.Key) {
		return
	}
	if v = converters[t.As](u, v); v != nil {
		u.put(t, strings.Split(t.Key, "."), v)
	}
}
