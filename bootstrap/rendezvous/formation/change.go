package formation

import (
	"maps"
	"slices"
	"strconv"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const changeRecord = "change"

// largestBatch keeps the turns of one event within one write.
const largestBatch = 50

// rollingChange is what brings the machines to the manifest. It holds no list of
// work: a machine is behind for as long as it reports other parts than its orders have.
type rollingChange struct {
	// Manifest counts those applied that differed.
	Manifest uint64 `json:"manifest,omitempty"`
	// Shared are the cluster's own parts, as they run.
	Shared  protocol.Parts `json:"shared,omitempty"`
	Stopped string         `json:"stopped,omitempty"`
	Batch   int            `json:"batch,omitempty"`
	// Frozen means that the manifest is a backup's and the cluster may run a newer one,
	// so nothing follows it until a manifest is applied.
	Frozen bool `json:"frozen,omitempty"`
	// Proven lists the roles of which a machine has taken up this manifest.
	Proven []string `json:"proven,omitempty"`
	// Image holds digests of the image's keys.
	Image map[string]string `json:"image,omitempty"`
	// Etcd lists the members of an etcd that kubeadm does not run, and Moves counts its changes.
	Etcd  []protocol.Peer `json:"etcd,omitempty"`
	Moves int             `json:"moves,omitempty"`
}

// settled is a node's share of a rollingChange.
type settled struct {
	// Parts are as it last reported them. An older Kiln's node reports none.
	Parts protocol.Parts `json:"parts,omitempty"`
	// Changing is its turn. It lasts through silence, since the change may be the cause of that.
	Changing *turn `json:"changing,omitempty"`
	// LabelsAndTaints are those of its last task.
	LabelsAndTaints *protocol.LabelsAndTaints `json:"marks,omitempty"`
}

type turn struct {
	Number uint64          `json:"number"`
	Shared []protocol.Part `json:"shared,omitempty"`
	// Begun means that the node has reported on it.
	Begun bool `json:"begun,omitempty"`

	doing string
}

func (s *State) saveChange() { s.put(changeRecord, &s.change) }

// partsOf returns the digests of a machine's settings in this plan.
func (p *plan) partsOf(n *node) protocol.Parts {
	place, _ := p.place(n.Name, n.Role)
	if p.parts[place] == nil {
		m, _ := p.machine(n.Name, n.Role)
		p.parts[place] = change.Digests(p.Manifest, m, p.member(m) || p.etcd == 0 && m.Plays(manifests.ControlPlane))
	}
	return p.parts[place]
}

// sharedParts takes per-node settings, such as CoreDNS' patches, from the first control plane.
func (p *plan) sharedParts() protocol.Parts {
	if p.parts[""] == nil {
		first := p.roles[string(manifests.ControlPlane)]
		for _, m := range p.Machines() {
			if m.Plays(manifests.ControlPlane) {
				first = m
				break
			}
		}
		p.parts[""] = change.SharedDigests(p.Manifest, first)
	}
	return p.parts[""]
}

// unlike returns parts in which some match no machine that runs the plain ones.
func unlike(parts protocol.Parts, mark string, which ...protocol.Part) protocol.Parts {
	parts = maps.Clone(parts)
	for _, p := range which {
		if parts[p] != "" {
			parts[p] += mark
		}
	}
	return parts
}

// withEtcd makes the API servers follow the replacement of an etcd machine.
func (s *State) withEtcd(parts protocol.Parts) protocol.Parts {
	if s.change.Moves == 0 {
		return parts
	}
	return unlike(parts, "-"+strconv.Itoa(s.change.Moves), protocol.PartAPIServer, protocol.PartKubeadm)
}

func (s *State) behind(p *plan, n *node) []protocol.Part {
	if n.Parts == nil || n.Leaving != nil || s.step(n) != protocol.StepRun {
		return nil
	}
	return change.Behind(n.Parts, s.withEtcd(p.partsOf(n)))
}

func (s *State) sharedBehind(p *plan) []protocol.Part {
	if s.change.Shared == nil || !s.Formed() || s.olderPlane() != nil {
		return nil
	}
	if s.change.Frozen {
		return change.Behind(nil, p.sharedParts())
	}
	return change.Behind(s.change.Shared, s.withEtcd(p.sharedParts()))
}

// olderPlane returns a control plane that cannot take up changes, if there is one.
func (s *State) olderPlane() *node {
	for _, n := range s.core {
		if n.plays(manifests.ControlPlane) && n.Committed && n.Parts == nil && n.Leaving == nil {
			return n
		}
	}
	return nil
}

// joinsBehind reports whether kubeadm join would fetch settings that the manifest no longer has.
func (s *State) joinsBehind() bool {
	return !s.change.Frozen && slices.Contains(s.sharedBehind(&s.plan), protocol.PartKubeadm)
}

// orderChange gives a node its parts, and its turn.
func (s *State) orderChange(n *node, o *protocol.DesiredState) {
	o.Parts, o.Frozen = s.withEtcd(s.plan.partsOf(n)), s.change.Frozen
	switch {
	case o.Step == protocol.StepJoin && (o.Frozen || s.joinsBehind()):
		o.Parts = unlike(o.Parts, "?", protocol.PartKubelet, protocol.PartEtcd, protocol.PartCertificate,
			protocol.PartAPIServer, protocol.PartControllerManager, protocol.PartScheduler)
	case n.Committed && n.Parts == nil && (s.change.Manifest > 0 || s.change.Moves > 0):
		// It may have missed changes under an older image.
		o.Parts = unlike(o.Parts, "?", slices.Collect(maps.Keys(o.Parts))...)
	}
	if n.Changing == nil || o.Frozen {
		return
	}
	o.ApplyStep = &protocol.ApplyStep{Number: n.Changing.Number, Manifest: s.change.Manifest}
	// Beside healthy others, as after a reboot, it has every means to become healthy too.
	if _, voters := s.voters(); n.capped() && s.mending(n) {
		o.ApplyStep.Mending = voters == 1 || s.unfitBeside(n) != nil
	}
	if n.Changing.Shared != nil {
		o.ApplyStep.Shared = protocol.Parts{}
		for _, p := range n.Changing.Shared {
			o.ApplyStep.Shared[p] = s.withEtcd(s.plan.sharedParts())[p]
		}
	}
}

// noteChange takes a report's word on the node's parts and its turn.
func (s *State) noteChange(n *node, r protocol.Report) {
	if !maps.Equal(n.Parts, r.Parts) {
		n.Parts = r.Parts
		s.save(n)
	}
	t := n.Changing
	if t == nil || t.Number != r.ApplyStep.Number {
		return
	}
	if r.ApplyStep.Doing != "" {
		s.pending.Status = s.pending.Status || t.doing != r.ApplyStep.Doing
		if t.doing = r.ApplyStep.Doing; !t.Begun {
			t.Begun = true
			s.save(n)
		}
		return
	}
	for _, p := range t.Shared {
		if digest, touched := r.ApplyStep.Shared[p]; touched {
			s.change.Shared[p], s.pending.WakeAll = digest, true
		}
	}
	// What happened under an earlier manifest says nothing of this one.
	switch current := r.ApplyStep.Manifest == s.change.Manifest; {
	case r.ApplyStep.Failure != "":
		s.note("change-failed", n.Name, "%s", r.ApplyStep.Failure)
		if current && s.change.Stopped == "" {
			s.change.Stopped = n.Name + ": " + r.ApplyStep.Failure
		}
	case t.Shared != nil:
		s.note("changed", n.Name, "for the cluster: %s", change.Describe(t.Shared))
	default:
		s.note("changed", n.Name, "to manifest %d", r.ApplyStep.Manifest)
		if current && !slices.Contains(s.change.Proven, n.Role) {
			s.change.Proven = append(s.change.Proven, n.Role)
		}
	}
	n.Changing = nil
	s.save(n)
	s.saveChange()
}
