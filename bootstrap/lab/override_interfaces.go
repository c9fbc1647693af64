package lab

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/manifests"
)

// dropInterfaces leaves each machine to the lab's one link, and to its address there.
func (a *adapter) dropInterfaces() {
	has := func(s manifests.Settings) bool { return len(s.Network.Interfaces) > 0 }
	if !has(a.m.Cluster.Node) &&
		!slices.ContainsFunc(slices.Collect(maps.Values(a.m.Roles)), func(r manifests.Role) bool { return has(r.Settings) }) &&
		!slices.ContainsFunc(slices.Collect(maps.Values(a.m.Nodes)), func(n manifests.Node) bool { return has(n.Settings) }) {
		return
	}
	drop := func(s *manifests.Settings) { s.Network.Interfaces, s.IPFrom = nil, manifests.IPFrom{} }
	drop(&a.m.Cluster.Node)
	a.m.Roles, a.m.Nodes = maps.Clone(a.m.Roles), maps.Clone(a.m.Nodes)
	for name, role := range a.m.Roles {
		drop(&role.Settings)
		a.m.Roles[name] = role
	}
	for name, node := range a.m.Nodes {
		drop(&node.Settings)
		a.m.Nodes[name] = node
	}
	a.note("network.interfaces and ipFrom", "none, since the lab gives each machine one link")
}
