package debian

import "github.com/kiln/kiln/builder/lock"

// InOrder puts each package after those that it depends on, as dpkg configures them.
func InOrder(packages []Unpacked) (ordered []Unpacked) {
	waiting, pins := map[string]Unpacked{}, make([]lock.Package, len(packages))
	for i, p := range packages {
		waiting[p.Name], pins[i] = p, p.Package
	}
	u := newUniverse(nil, pins)
	var visit func(name string)
	visit = func(name string) {
		p, ok := waiting[name]
		if delete(waiting, name); !ok {
			return
		}
		for _, alternatives := range parseRelations(p.Depends) {
			for _, r := range alternatives {
				for _, provider := range u.names(r.name) {
					visit(provider)
				}
			}
		}
		ordered = append(ordered, p)
	}
	for _, p := range packages {
		visit(p.Name)
	}
	return ordered
}

// Offers reports whether the package has that name, or provides it.
func (u Unpacked) Offers(name string) bool { return meets(&u.Package, relation{name: name}) }

// DefaultAnswer looks a question up in a package's debconf templates.
func DefaultAnswer(templates, question string) string {
	for p := range paragraphs(templates) {
		if p.get("Template") == question {
			return p.get("Default")
		}
	}
	return ""
}
