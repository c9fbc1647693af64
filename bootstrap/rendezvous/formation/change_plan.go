package formation

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/addons"
	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// planChange says what serving p would do, with what earlier manifests have left undone.
func (s *State) planChange(p *plan, keys []change.Key, batch int) protocol.ChangePlan {
	result := protocol.ChangePlan{Keys: []protocol.ChangedKey{}, Steps: []protocol.ChangeStep{}, Destroys: []string{}}
	for _, k := range keys {
		result.Keys = append(result.Keys, k.ChangedKey)
	}
	if !s.Formed() && !s.Restoring() {
		return result
	}
	var marked, older, silent []string
	var core, others []protocol.ChangeStep
	evicting := map[string][]string{}
	for _, n := range slices.SortedFunc(maps.Values(s.byName), byName) {
		if s.marksBehind(p, n) {
			marked = append(marked, n.Name)
			for _, taint := range p.marksOf(n).Taints {
				if strings.HasSuffix(taint, ":NoExecute") && !slices.Contains(s.plan.marksOf(n).Taints, taint) {
					evicting[taint] = append(evicting[taint], n.Name)
				}
			}
		}
		parts := s.behind(p, n)
		switch {
		case n.Parts == nil && n.Committed && !maps.Equal(s.plan.partsOf(n), p.partsOf(n)):
			older = append(older, n.Name)
		case parts == nil:
		case n.capped():
			core = addToStep(core, n, parts)
		default:
			others = addToStep(others, n, parts)
		}
		if parts != nil && n.silent {
			silent = append(silent, n.Name)
		}
	}

	if marked != nil {
		result.Steps = append(result.Steps, protocol.ChangeStep{Machines: marked, Text: "sets labels and taints on " + someOf(marked)})
	}
	addSteps := func(steps []protocol.ChangeStep, pace string) {
		for _, step := range steps {
			step.Text = fmt.Sprintf("on %s, %s: %s", someOf(step.Machines), pace, change.Describe(step.Parts))
			result.Steps = append(result.Steps, step)
		}
	}
	addShared := func(parts []protocol.Part) {
		if len(parts) > 0 {
			result.Steps = append(result.Steps, protocol.ChangeStep{Parts: parts, Text: change.Describe(parts)})
		}
	}
	shared := s.sharedBehind(p)
	first := slices.Index(shared, protocol.PartKubeadm) + 1
	addSteps(core, "one at a time while the others are healthy")
	addShared(shared[:first])
	if size := s.batchSize(batch); size > 1 {
		addSteps(others, fmt.Sprintf("one of each role and then %d at a time", size))
	} else {
		addSteps(others, "one at a time")
	}
	addShared(shared[first:])

	if p.addons != s.plan.addons {
		result.Destroys = append(result.Destroys, addons.Deletions(s.addons(), protocol.Addons{On: p.Cluster.Addons, Objects: p.Objects, NFS: p.Cluster.NFS})...)
	}
	if s.change.Frozen {
		result.Destroys = append(result.Destroys, "whatever has been added to the add-ons since the backup, if this manifest lacks it")
	}
	for _, taint := range slices.Sorted(maps.Keys(evicting)) {
		result.Destroys = append(result.Destroys, fmt.Sprintf("the pods on %s that do not tolerate %s", someOf(evicting[taint]), taint))
	}
	if len(result.Destroys) > 0 {
		result.Consent = fmt.Sprintf("%.12x", sha256.Sum256([]byte(strings.Join(result.Destroys, "\n"))))
	}
	result.Notes = s.changeNotes(core, older, silent)
	return result
}

func addToStep(steps []protocol.ChangeStep, n *node, parts []protocol.Part) []protocol.ChangeStep {
	i := slices.IndexFunc(steps, func(step protocol.ChangeStep) bool { return slices.Equal(step.Parts, parts) })
	if i < 0 {
		return append(steps, protocol.ChangeStep{Machines: []string{n.Name}, Parts: parts})
	}
	steps[i].Machines = append(steps[i].Machines, n.Name)
	return steps
}

func (s *State) changeNotes(core []protocol.ChangeStep, older, silent []string) (notes []string) {
	restarts := func(p protocol.Part) bool {
		return slices.ContainsFunc(core, func(step protocol.ChangeStep) bool { return slices.Contains(step.Parts, p) })
	}
	planes := slices.DeleteFunc(slices.Clone(s.core), func(n *node) bool { return !n.Committed || !n.plays(manifests.ControlPlane) })
	if _, voters := s.voters(); restarts(protocol.PartEtcd) && voters < 3 {
		notes = append(notes, "etcd has no member to spare, so the API is away while one restarts. Pods keep running.")
	} else if restarts(protocol.PartAPIServer) && len(planes) == 1 {
		notes = append(notes, "With one control plane, the API is away while its server restarts. Pods keep running.")
	}
	if silent != nil {
		notes = append(notes, "Silent, and changed when back: "+someOf(silent)+".")
	}
	if older != nil {
		notes = append(notes, "These run the image of an older Kiln, and keep their settings until they are replaced: "+someOf(older)+".")
	}
	if s.change.Stopped != "" {
		notes = append(notes, "The last rollout had stopped at "+s.change.Stopped)
	}
	return notes
}

// someOf keeps a list of thousands to a line.
func someOf(names []string) string {
	const most = 8
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most-1], ", "), len(names)-most+1)
}
