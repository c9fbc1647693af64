package apply

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/addons"
	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
)

// group is the machines on which the same parts change.
type group struct {
	parts []protocol.Part
	nodes []*membership.Node
}

func addToGroup(groups []group, n *membership.Node, parts []protocol.Part) []group {
	i := slices.IndexFunc(groups, func(g group) bool { return slices.Equal(g.parts, parts) })
	if i < 0 {
		return append(groups, group{parts, []*membership.Node{n}})
	}
	groups[i].nodes = append(groups[i].nodes, n)
	return groups
}

// plan says what serving spec would do, with what earlier manifests have left undone.
func (p *Planner) plan(spec *membership.Spec, keys []change.Key, batch int) protocol.ChangePlan {
	plan := protocol.ChangePlan{Keys: []protocol.ChangedKey{}, Steps: []protocol.ChangeStep{}, Destroys: []string{}}
	for _, k := range keys {
		plan.Keys = append(plan.Keys, k.ChangedKey)
	}
	if !p.core.Election.Formed() && !p.core.Election.Restoring() {
		return plan
	}
	var keyHolders, others []group
	var silent []*membership.Node
	for _, n := range p.roster.Sorted() {
		parts := p.behind(spec, n)
		switch {
		case parts == nil:
			continue
		case n.HoldsKeys():
			keyHolders = addToGroup(keyHolders, n, parts)
		default:
			others = addToGroup(others, n, parts)
		}
		if n.Silent {
			silent = append(silent, n)
		}
	}
	add := func(g group, text string) {
		step := protocol.ChangeStep{Parts: g.parts, Text: text}
		for _, n := range g.nodes {
			step.Machines = append(step.Machines, n.Name)
		}
		if len(g.parts)+len(g.nodes) > 0 {
			plan.Steps = append(plan.Steps, step)
		}
	}
	addGroups := func(groups []group, pace string) {
		for _, g := range groups {
			add(g, fmt.Sprintf("on %s, %s: %s", rollout.Names(g.nodes), pace, change.Describe(g.parts)))
		}
	}
	relabelled := p.roster.Select(func(n *membership.Node) bool { return labelsBehind(spec, n) })
	shared := p.sharedBehind(spec)
	first := slices.Index(shared, protocol.PartKubeadm) + 1
	pace := "one at a time"
	if size := batchSize(p.roster, batch); size > 1 {
		pace = fmt.Sprintf("one of each role and then %d at a time", size)
	}
	add(group{nodes: relabelled}, "sets labels and taints on "+rollout.Names(relabelled))
	addGroups(keyHolders, "one at a time while the others are healthy")
	add(group{parts: shared[:first]}, change.Describe(shared[:first]))
	addGroups(others, pace)
	add(group{parts: shared[first:]}, change.Describe(shared[first:]))

	if plan.Destroys = append(plan.Destroys, p.destroys(spec, relabelled)...); len(plan.Destroys) > 0 {
		plan.Consent = fmt.Sprintf("%.12x", sha256.Sum256([]byte(strings.Join(plan.Destroys, "\n"))))
	}
	plan.Notes = append(p.notes(keyHolders, silent), accessNotes(p.roster, keys)...)
	return plan
}

func (p *Planner) destroys(spec *membership.Spec, relabelled []*membership.Node) (all []string) {
	served := p.roster.Spec()
	if spec.Addons.Revision != served.Addons.Revision {
		all = addons.Deletions(p.Addons(), spec.Addons)
	}
	if p.stored.Frozen {
		all = append(all, "whatever has been added to the add-ons since the backup, if this manifest lacks it")
	}
	evicting := map[string][]*membership.Node{}
	for _, n := range relabelled {
		for _, taint := range spec.LabelsAndTaints(n).Taints {
			if strings.HasSuffix(taint, ":NoExecute") && !slices.Contains(served.LabelsAndTaints(n).Taints, taint) {
				evicting[taint] = append(evicting[taint], n)
			}
		}
	}
	for _, taint := range slices.Sorted(maps.Keys(evicting)) {
		all = append(all, fmt.Sprintf("the pods on %s that do not tolerate %s", rollout.Names(evicting[taint]), taint))
	}
	return all
}

func (p *Planner) notes(keyHolders []group, silent []*membership.Node) (notes []string) {
	restarts := func(part protocol.Part) bool {
		return slices.ContainsFunc(keyHolders, func(g group) bool { return slices.Contains(g.parts, part) })
	}
	if _, voters := p.core.Gate.Voters(); restarts(protocol.PartEtcd) && voters < 3 {
		notes = append(notes, "etcd has no member to spare, so the API is away while one restarts. Pods keep running.")
	} else if restarts(protocol.PartAPIServer) && len(p.roster.InfraWhere((*membership.Node).ControlPlane)) == 1 {
		notes = append(notes, "With one control plane, the API is away while its server restarts. Pods keep running.")
	}
	if silent != nil {
		notes = append(notes, "Not reporting, and updated when they return: "+rollout.Names(silent)+".")
	}
	if p.stored.Stopped != "" {
		notes = append(notes, "The last rollout had stopped at "+p.stored.Stopped)
	}
	return notes
}
