package netpol

import (
	"net/netip"
	"reflect"
)

// peers are the pods on other nodes, and the namespaces. They keep the rules of each group in use, so that a
// pod's change costs a look at each group, and no more unless it belongs to one.
type peers struct {
	// pods are by namespace and name. They and namespaces are nil until they are listed.
	pods       map[string]map[string]*pod
	namespaces map[string]labels
	// claims counts the pods that have an address in their status.
	claims map[netip.Addr]int
	inUse  map[string]filledGroup
}

type filledGroup struct {
	group
	chain chain
	stale bool
}

func (s *peers) listed() bool { return s.pods != nil && s.namespaces != nil }

// setPod removes a pod for nil, and reports whether any rule may have changed.
func (s *peers) setPod(namespace, name string, p *pod) (changed bool) {
	if p != nil && len(p.addresses) == 0 {
		p = nil
	}
	old := s.pods[namespace][name]
	if reflect.DeepEqual(old, p) {
		return false
	}
	contested := false
	count := func(p *pod, by int) {
		if p == nil {
			return
		}
		for _, a := range p.addresses {
			contested = contested || max(s.claims[a], s.claims[a]+by) > 1
			if s.claims[a] += by; s.claims[a] == 0 {
				delete(s.claims, a)
			}
		}
	}
	count(old, -1)
	count(p, 1)
	put(s.pods, namespace, name, p, p != nil)
	return s.spoil(func(g group) bool {
		return contested || g.covers(namespace, s.namespaces) && (old != nil && g.has(old) || p != nil && g.has(p))
	})
}

// setNamespace reports whether any rule may have changed.
func (s *peers) setNamespace(name string, l labels, exists bool) (changed bool) {
	before := map[string]labels{}
	if old, known := s.namespaces[name]; known {
		before[name] = old
	}
	if s.namespaces[name] = l; !exists {
		delete(s.namespaces, name)
	}
	return s.spoil(func(g group) bool { return g.covers(name, before) != g.covers(name, s.namespaces) })
}

func (s *peers) spoil(affected func(group) bool) (changed bool) {
	for name, g := range s.inUse {
		if !g.stale && affected(g.group) {
			g.stale, changed = true, true
			s.inUse[name] = g
		}
	}
	return changed
}

// fill adds the chains of the groups. This node's pods have one of their own, so that a pod that starts does not wait for a large set.
func (s *peers) fill(c compiled, locals []local) {
	inUse := make(map[string]filledGroup, len(c.groups))
	for name, g := range c.groups {
		filled, known := s.inUse[name]
		if !known || filled.stale {
			filled = filledGroup{group: g, chain: newChain("", s.remoteRules(g))}
		}
		inUse[name] = filled
		rules := g.rules(func(yield func(*pod) bool) {
			for _, p := range locals {
				if p.uid != "" && g.covers(p.namespace, s.namespaces) && !yield(p.pod) {
					return
				}
			}
		}, netip.Addr.IsValid)
		c.chains[chainID{inet, name}] = newChain("", append(rules, "jump "+name+"-remote"))
		c.chains[chainID{inet, name + "-remote"}] = filled.chain
	}
	s.inUse = inUse
}

// remoteRules leave out an address that two pods claim, as they can after their node's reboot, until one gives it up.
func (s *peers) remoteRules(g group) []string {
	return g.rules(func(yield func(*pod) bool) {
		for namespace, pods := range s.pods {
			if !g.covers(namespace, s.namespaces) {
				continue
			}
			for _, p := range pods {
				if !yield(p) {
					return
				}
			}
		}
	}, func(a netip.Addr) bool { return s.claims[a] == 1 })
}

// put sets or removes an object, and keeps no namespace that is empty.
func put[T any](all map[string]map[string]T, namespace, name string, object T, exists bool) {
	if all[namespace] == nil {
		all[namespace] = map[string]T{}
	}
	if all[namespace][name] = object; !exists {
		delete(all[namespace], name)
	}
	if len(all[namespace]) == 0 {
		delete(all, namespace)
	}
}
