package netpol

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"
)

// group is the pods that one peer of a rule means. Its exported fields identify it.
type group struct {
	Peer peer
	// Namespace is the policy's, for a peer that selects no namespaces.
	Namespace string
	// Port, if it has a name, limits the group to that port of its pods.
	Port port
	// Field is that of a packet which holds the peer's address.
	Field string

	// block is that of a peer that has one. It is a group only together with a named port.
	block block
}

func (g group) name() string {
	text, _ := json.Marshal(g) // It has only text and numbers.
	return "pods-" + digest(string(text))
}

// covers reports whether pods of a namespace can belong to the group.
func (g group) covers(namespace string, namespaces map[string]labels) bool {
	if g.Peer.NamespaceSelector == nil {
		return g.Peer.IPBlock != nil || g.Peer.selectsPods() && namespace == g.Namespace
	}
	// One that has yet to be seen would pass for a namespace without labels.
	l, known := namespaces[namespace]
	return known && g.Peer.NamespaceSelector.matches(l)
}

// has is for a pod of a namespace that the group covers.
func (g group) has(p *pod) bool {
	return len(p.addresses) > 0 && g.Peer.PodSelector.matches(p.labels) && (g.Port.Port.Name == "" || len(p.numbers(g.Port)) > 0)
}

// rules accept those of the pods that the group has, at each of their addresses that is sure.
func (g group) rules(pods iter.Seq[*pod], sure func(netip.Addr) bool) (rules []string) {
	byMatch := map[string]families{}
	for p := range pods {
		if !g.has(p) {
			continue
		}
		matches := []string{""}
		if g.Port.Port.Name != "" {
			matches = nil
			for _, number := range p.numbers(g.Port) {
				matches = append(matches, fmt.Sprintf("meta l4proto %s th dport %d ", protocols[g.Port.Protocol], number))
			}
		}
		for _, match := range matches {
			if byMatch[match] == nil {
				byMatch[match] = families{}
			}
			for _, a := range p.addresses {
				if sure(a) && (g.Peer.IPBlock == nil || g.block.contains(a)) {
					byMatch[match].add(a, a.String())
				}
			}
		}
	}
	for _, match := range slices.Sorted(maps.Keys(byMatch)) {
		rules = append(rules, byMatch[match].rules(match+"%s "+g.Field+" %s accept")...)
	}
	return rules
}
