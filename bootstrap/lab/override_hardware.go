package lab

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/manifests"
)

// dropInterfaces leaves each machine to the lab's one link, and to its address there.
func (a *adapter) dropInterfaces() {
	if a.anywhere(func(s manifests.Settings) bool { return len(s.Network.Interfaces) > 0 }) {
		a.everywhere(func(s *manifests.Settings) { s.Network.Interfaces, s.IPFrom = nil, manifests.IPFrom{} })
		a.note("network.interfaces and ipFrom", "none, since the lab gives each machine one link")
	}
}

func (a *adapter) dropDisks() {
	if a.anywhere(func(s manifests.Settings) bool { return len(s.Disks) > 0 }) {
		a.everywhere(func(s *manifests.Settings) { s.Disks = nil })
		a.note("disks", "none, since the lab gives each machine one disk")
	}
}

func (a *adapter) anywhere(has func(manifests.Settings) bool) bool {
	return has(a.m.Cluster.Node) ||
		slices.ContainsFunc(slices.Collect(maps.Values(a.m.Roles)), func(r manifests.Role) bool { return has(r.Settings) }) ||
		slices.ContainsFunc(slices.Collect(maps.Values(a.m.Nodes)), func(n manifests.Node) bool { return has(n.Settings) })
}

func (a *adapter) everywhere(change func(*manifests.Settings)) {
	change(&a.m.Cluster.Node)
	a.m.Roles, a.m.Nodes = maps.Clone(a.m.Roles), maps.Clone(a.m.Nodes)
	for name, role := range a.m.Roles {
		change(&role.Settings)
		a.m.Roles[name] = role
	}
	for name, node := range a.m.Nodes {
		change(&node.Settings)
		a.m.Nodes[name] = node
	}
}
