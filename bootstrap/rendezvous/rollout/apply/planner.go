// Package apply brings the machines to a changed manifest. It holds no list of
// work: a machine is behind for as long as it reports other parts than it should have.
package apply

import (
	"maps"
	"slices"
	"strconv"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/manifests"
)

const (
	record = "change"
	// largestBatch keeps the steps of one event within one write.
	largestBatch = 50
)

type stored struct {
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

// Planner is the rollout.Planner of kiln apply.
type Planner struct {
	core   *rollout.Core
	roster *membership.Roster
	stored stored
}

// Load goes on from stored records.
func Load(core *rollout.Core, records map[string][]byte) (*Planner, error) {
	p := &Planner{core: core, roster: core.Roster}
	return p, journal.Read(records, record, &p.stored)
}

// Begin notes the image of a new cluster.
func (p *Planner) Begin(image manifests.Image) {
	p.stored.Image = change.ImageDigests(image)
	p.save()
}

// Freeze leaves what runs as it is, until an operator applies a manifest.
func (p *Planner) Freeze() {
	p.stored.Frozen = true
	p.save()
}

// Frozen reports whether the manifest is a backup's.
func (p *Planner) Frozen() bool { return p.stored.Frozen }

func (p *Planner) save() { p.core.Journal.Put(record, &p.stored) }

// unlike returns parts in which some match no machine that runs the plain ones.
func unlike(parts protocol.Parts, suffix string, which ...protocol.Part) protocol.Parts {
	parts = maps.Clone(parts)
	for _, part := range which {
		if parts[part] != "" {
			parts[part] += suffix
		}
	}
	return parts
}

// withEtcd makes the API servers follow the replacement of an etcd machine.
func (p *Planner) withEtcd(parts protocol.Parts) protocol.Parts {
	if p.stored.Moves == 0 {
		return parts
	}
	return unlike(parts, "-"+strconv.Itoa(p.stored.Moves), protocol.PartAPIServer, protocol.PartKubeadm)
}

func (p *Planner) behind(spec *membership.Spec, n *membership.Node) []protocol.Part {
	if n.Parts == nil || n.Leaving != nil || p.core.Election.Step(n) != protocol.StepRun {
		return nil
	}
	return change.Behind(n.Parts, p.withEtcd(spec.Parts(n)))
}

func (p *Planner) sharedBehind(spec *membership.Spec) []protocol.Part {
	switch {
	case p.stored.Shared == nil || !p.core.Election.Formed():
		return nil
	case p.stored.Frozen:
		return change.Behind(nil, spec.SharedParts())
	}
	return change.Behind(p.stored.Shared, p.withEtcd(spec.SharedParts()))
}

// labelsBehind reports whether n's Node has other labels or taints than spec gives it.
func labelsBehind(spec *membership.Spec, n *membership.Node) bool {
	if !n.Committed || n.Leaving != nil || n.LabelsAndTaints == nil {
		return false
	}
	had, want := n.LabelsAndTaints, spec.LabelsAndTaints(n)
	return !maps.Equal(had.Labels, want.Labels) || !slices.Equal(had.Taints, want.Taints)
}

// JoinsBehind reports whether kubeadm join would fetch settings that the manifest no longer has, or that are being
// changed. No join waits for an apply that waits for another operation, which may in turn wait for that join.
func (p *Planner) JoinsBehind() bool {
	return !p.stored.Frozen && p.core.Conflict(p, rollout.Settings) == nil &&
		(slices.Contains(p.sharedBehind(p.roster.Spec()), protocol.PartKubeadm) || slices.ContainsFunc(p.roster.Infra(), changesCluster))
}

func changesCluster(n *membership.Node) bool { return n.Changing != nil && n.Changing.Shared != nil }

// Holds implements rollout.Planner. An apply that waits for another operation is not in progress.
func (p *Planner) Holds(scope rollout.Scope) *rollout.Conflict {
	if scope&rollout.Settings == 0 || p.core.Conflict(p, rollout.Settings) != nil {
		return nil
	}
	if l := p.lag(); len(l.changing)+len(l.keyHolders)+len(l.others)+len(l.shared) == 0 {
		return nil
	}
	return &rollout.Conflict{What: "kiln apply has yet to bring every live machine to the manifest", Remedy: "run it to its end"}
}

// Disrupts implements rollout.Planner.
func (p *Planner) Disrupts(n *membership.Node) bool {
	return n.Changing != nil && !changesCluster(n) && !p.stored.Frozen
}

// Jobs implements rollout.Planner. A change of the cluster's parts that has
// begun is not moved, since its undoing would overwrite another's work.
func (p *Planner) Jobs() (jobs []rollout.Job) {
	if p.stored.Frozen {
		return nil
	}
	if !p.addonsApplied() {
		jobs = append(jobs, rollout.Job{ID: rollout.AddonsJob, Takes: addonsTake})
	}
	for _, n := range p.roster.InfraWhere(changesCluster) {
		if !n.Changing.Begun {
			jobs = append(jobs, rollout.Job{ID: n.Changing.Number, Recall: func() { p.recall(n) }})
		}
	}
	return jobs
}

// Instruct implements rollout.Planner.
func (p *Planner) Instruct(n *membership.Node, d *protocol.DesiredState) {
	spec := p.roster.Spec()
	d.Parts, d.Frozen = p.withEtcd(spec.Parts(n)), p.stored.Frozen
	if d.Step == protocol.StepJoin && (d.Frozen || slices.Contains(p.sharedBehind(spec), protocol.PartKubeadm)) {
		d.Parts = unlike(d.Parts, "?", protocol.PartKubelet, protocol.PartEtcd, protocol.PartCertificate,
			protocol.PartAPIServer, protocol.PartControllerManager, protocol.PartScheduler)
	}
	if n == p.core.Executor.Node() && !d.Frozen {
		d.Addons = p.Addons().Revision
	}
	if n.Changing == nil || d.Frozen {
		return
	}
	d.ApplyStep = &protocol.ApplyStep{Number: n.Changing.Number, Manifest: p.stored.Manifest}
	// Beside healthy others, as after a reboot, it has every means to become healthy too.
	if _, voters := p.core.Gate.Voters(); n.HoldsKeys() && p.mending(n) {
		d.ApplyStep.Mending = voters == 1 || p.core.Gate.Obstacles(n, rollout.Restart) != ""
	}
	if changesCluster(n) {
		d.ApplyStep.Shared = protocol.Parts{}
		for _, part := range n.Changing.Shared {
			d.ApplyStep.Shared[part] = p.withEtcd(spec.SharedParts())[part]
		}
	}
}

// Report takes a node's word on its parts and its step.
func (p *Planner) Report(n *membership.Node, parts protocol.Parts, r protocol.ApplyReport) {
	// A member that has just booted may report before it has read its settings, and is as far behind as it was.
	if !maps.Equal(n.Parts, parts) && (parts != nil || !n.Committed) {
		n.Parts = parts
		p.roster.Save(n)
	}
	step, log := n.Changing, p.core.Journal
	if step == nil || step.Number != r.Number {
		return
	}
	if r.Doing != "" {
		if log.Show(&step.Doing, r.Doing); !step.Begun {
			step.Begun = true
			p.roster.Save(n)
		}
		return
	}
	for _, part := range step.Shared {
		if digest, touched := r.Shared[part]; touched {
			p.stored.Shared[part] = digest
			log.WakeAll()
		}
	}
	// What happened under an earlier manifest says nothing of this one.
	switch current := r.Manifest == p.stored.Manifest; {
	case r.Failure != "":
		log.Note("change-failed", n.Name, "%s", r.Failure)
		if current && p.stored.Stopped == "" {
			p.stored.Stopped = n.Name + ": " + r.Failure
		}
		if changesCluster(n) {
			p.core.Executor.Failed(n)
		}
	case changesCluster(n):
		log.Note("changed", n.Name, "for the cluster: %s", change.Describe(step.Shared))
	default:
		log.Note("changed", n.Name, "to manifest %d", r.Manifest)
		if current && !slices.Contains(p.stored.Proven, n.Role) {
			p.stored.Proven = append(p.stored.Proven, n.Role)
		}
	}
	p.endStep(n)
}

func (p *Planner) endStep(n *membership.Node) {
	n.Changing = nil
	p.roster.Save(n)
	p.save()
}

// recall has another control plane do the cluster's parts again, whatever the manifest has become.
func (p *Planner) recall(n *membership.Node) {
	for _, part := range n.Changing.Shared {
		p.stored.Shared[part] = ""
		p.core.Journal.WakeAll()
	}
	p.endStep(n)
}
