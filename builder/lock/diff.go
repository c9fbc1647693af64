package lock

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Change is one pin that was added, dropped or moved.
type Change struct {
	// Kind is kiln, component, toolchain, program, licences, chart, rendering, image, package, user or group.
	Kind string `json:"kind"`
	Name string `json:"name"`
	Arch string `json:"arch,omitempty"`
	// From is empty for a pin that was added, and To for one that was dropped.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Security marks a package whose update takes in a fix from Debian's security suite.
	Security bool `json:"security,omitempty"`
}

func (c Change) String() string {
	what := c.Kind + " " + c.Name
	if c.Arch != "" {
		what += " (" + c.Arch + ")"
	}
	from, to := brief(c.From), brief(c.To)
	switch {
	case c.From == "":
		return fmt.Sprintf("added %s %s", what, to)
	case c.To == "":
		return fmt.Sprintf("dropped %s %s", what, from)
	case c.Security:
		to += " (security)"
	}
	return fmt.Sprintf("moved %s %s -> %s", what, from, to)
}

// brief cuts a digest to what the eye needs.
func brief(pin string) string {
	if strings.HasPrefix(pin, "sha256:") {
		return pin[:len("sha256:")+12]
	}
	return pin
}

// Diff says what changed between two locks. A program's digest is told only
// when no change of its component explains it.
func Diff(before, after File) []Change {
	was, is := before.pins(), after.pins()
	all := maps.Clone(was)
	maps.Copy(all, is)
	changes := []Change{}
	for k := range all {
		c := Change{Kind: k.kind, Name: k.name, Arch: k.arch, From: was[k].version, To: is[k].version}
		if c.From == c.To {
			c.From, c.To = was[k].digest, is[k].digest
		}
		owner := key{kind: "component", name: k.component}
		if c.From != c.To && (k.component == "" || was[owner] == is[owner] || k.kind == "toolchain" && c.From != "" && c.To != "") {
			changes = append(changes, c)
		}
	}
	order := []string{"kiln", "component", "toolchain", "program", "licences", "chart", "rendering", "image", "package", "user", "group"}
	slices.SortFunc(changes, func(a, b Change) int {
		return cmp.Or(slices.Index(order, a.Kind)-slices.Index(order, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Arch, b.Arch))
	})
	return changes
}

type (
	key struct{ kind, name, arch, component string }
	pin struct{ version, digest string }
)

func (f File) pins() map[key]pin {
	pins := map[key]pin{{kind: "kiln", name: "release"}: {version: f.Kiln}}
	for name, c := range f.Components {
		pins[key{kind: "component", name: name}] = pin{version: fmt.Sprintf("%s (%s)", c.Version, c.Source)}
		if c.Go != nil {
			pins[key{kind: "toolchain", name: name, component: name}] = pin{version: c.Go.Toolchain}
		}
		for arch, digest := range c.Licences {
			pins[key{"licences", name, arch, name}] = pin{version: digest.String()}
		}
		for arch, programs := range c.Programs {
			for program, digest := range programs {
				pins[key{"program", program, arch, name}] = pin{version: digest.String()}
			}
		}
	}
	if f.Helm != nil {
		pins[key{kind: "component", name: "helm"}] = pin{f.Helm.Version + " (go)", f.Helm.Recipe}
	}
	for name, c := range f.Charts {
		if c.Version != "" {
			pins[key{kind: "chart", name: name}] = pin{c.Version, c.Archive.String()}
		}
		pins[key{kind: "rendering", name: name}] = pin{version: c.Rendered.String()}
	}
	for ref, digest := range f.Images {
		pins[key{kind: "image", name: ref}] = pin{version: digest.String()}
	}
	for arch, packages := range f.Packages {
		for _, p := range packages {
			pins[key{kind: "package", name: p.Name, arch: arch}] = pin{p.Version, p.SHA256.String()}
		}
	}
	for kind, ids := range map[string]map[string]uint32{"user": f.Accounts.Users, "group": f.Accounts.Groups} {
		for name, id := range ids {
			pins[key{kind: kind, name: name}] = pin{version: fmt.Sprint(id)}
		}
	}
	return pins
}

// Summary tells changes on one line: the first few, and how many more there are.
func Summary(changes []Change) string {
	const shown = 3
	var words []string
	for _, c := range changes[:min(len(changes), shown)] {
		words = append(words, c.String())
	}
	if len(changes) > shown {
		words = append(words, fmt.Sprintf("and %d more", len(changes)-shown))
	}
	return strings.Join(words, ", ")
}
