package revocation

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
)

// Evict has the Node of a machine that has just been revoked marked, which drops it from the pod network, and its pods ended.
func (r *Registry) Evict(n *membership.Node) {
	if n.InKubernetes() && r.core.Election.Formed() {
		r.core.Tasks.EvictPods(n.Name)
		r.evicted[n.Name] = 0
	}
}

// evictAgain follows the API servers as they confirm. Until one has, the kubelet can undo the mark through it.
func (r *Registry) evictAgain() {
	maps.DeleteFunc(r.evicted, func(name string, _ int) bool { return r.core.Roster.Named(name) != nil || r.core.Roster.Wiped() })
	e, room := r.Enforcement(), rollout.PerTick/2
	for _, name := range slices.Sorted(maps.Keys(r.evicted)) {
		if len(e.Done) > r.evicted[name] {
			if room--; room < 0 {
				return
			}
			r.core.Tasks.EvictPods(name)
			r.evicted[name] = len(e.Done)
		}
		if len(e.Pending)+len(e.Away)+len(e.Old) == 0 {
			delete(r.evicted, name)
		}
	}
}
