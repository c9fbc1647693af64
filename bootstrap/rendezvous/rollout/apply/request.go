package apply

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/manifests"
)

// setting is a part of the manifest that the rendezvous serves.
type setting struct {
	path  string
	value any
}

func settings(m manifests.Manifest) []setting {
	perNode, registries, proxy := m.Cluster.Node, m.Cluster.Registries, m.Cluster.Proxy
	m.Cluster.Node, m.Cluster.Registries, m.Cluster.Proxy = manifests.Settings{}, nil, manifests.Proxy{}
	addons, nfs := m.Cluster.Addons, m.Cluster.NFS
	m.Cluster.Addons, m.Cluster.NFS = nil, manifests.NFSStorage{}
	return []setting{
		{"name", m.Name},
		{"image.kubernetes", m.Image.Kubernetes},
		{"cluster", m.Cluster},
		{"cluster.node", perNode},
		{"cluster.registries", registries},
		{"cluster.proxy", proxy},
		{"cluster.addons", protocol.Addons{On: addons, Objects: m.Objects}},
		{"cluster.nfs", nfs},
		{"secrets", m.Secrets},
		{"rendezvous.admission", m.Rendezvous.Admission},
		{"rendezvous.hosted", m.Rendezvous.Hosted},
		{"roles", m.Roles},
		{"nodes", m.Nodes},
	}
}

// Differences names the settings in which m is not the manifest being served.
func (p *Planner) Differences(m manifests.Manifest) []string {
	served, paths := settings(p.roster.Spec().Manifest), []string{}
	for i, other := range settings(p.inherit(m)) {
		a, errA := json.Marshal(served[i].value)
		b, errB := json.Marshal(other.value)
		if errA != nil || errB != nil || !bytes.Equal(a, b) {
			paths = append(paths, other.path)
		}
	}
	return paths
}

// Mistakes names the first settings of the manifest being served that kiln validate refuses.
func (p *Planner) Mistakes() (texts []string) {
	const most = 20
	// Of the image's components just a digest is stored, and they may be other releases.
	stock := p.stored.Image["components"] == ""
	for _, m := range p.roster.Spec().Mistakes {
		if (stock || !m.OfRelease) && len(texts) < most {
			texts = append(texts, m.Text)
		}
	}
	return texts
}

// inherit fills in what the operator's machine could not read. NewSpec refuses what is still missing.
func (p *Planner) inherit(m manifests.Manifest) manifests.Manifest {
	served := p.roster.Spec().Manifest
	m, _ = m.KeepSecrets(served.Secrets).KeepObjects(served.Objects)
	m, _ = keepRoom(p.core, m)
	return m
}

// Serve replaces the manifest, unless that would contradict what exists. It asks for
// no consent, so a rollout that has stopped, or that a restore has frozen, stays so.
// It is not counted as another manifest, so a step that is out and fails still stops the rollout.
func (p *Planner) Serve(m manifests.Manifest) error {
	spec, keys, err := p.check(m)
	if err == nil {
		p.serve(spec, m.Image, len(keys) > 0)
	}
	return err
}

// Change plans a manifest and, unless it is a dry run, serves it and lets a stopped rollout go on.
func (p *Planner) Change(r protocol.ChangeRequest) (protocol.ChangePlan, error) {
	if r.Batch < 0 || r.Batch > largestBatch {
		return protocol.ChangePlan{}, protocol.Invalidf("a batch cannot be %d machines; give 1 to %d", r.Batch, largestBatch)
	}
	spec, keys, err := p.check(r.Manifest)
	if err != nil {
		return protocol.ChangePlan{}, err
	}
	differs := len(keys) > 0
	if p.stored.Image != nil {
		keys = append(change.ImageKeys(p.stored.Image, change.ImageDigests(r.Manifest.Image)), keys...)
	}
	plan := p.plan(spec, keys, r.Batch)
	plan.Changed = p.Differences(r.Manifest)
	_, notes := keepRoom(p.core, r.Manifest)
	plan.Notes = append(plan.Notes, notes...)
	if r.DryRun {
		return plan, nil
	}
	if plan.Consent != "" && r.Consent != plan.Consent {
		return plan, protocol.Refusef("what this manifest would delete is not what was agreed to; run kiln apply again, and read its plan")
	}
	if p.stored.Frozen {
		for part := range p.stored.Shared {
			p.stored.Shared[part] = ""
		}
	}
	if differs {
		p.stored.Manifest++
	}
	p.stored.Frozen, p.stored.Stopped, p.stored.Batch = false, "", r.Batch
	p.serve(spec, r.Manifest.Image, differs)
	return plan, nil
}

func (p *Planner) serve(spec *membership.Spec, image manifests.Image, differs bool) {
	if differs {
		p.stored.Proven = nil
	}
	if !p.core.Election.Begun() {
		p.stored.Shared = nil
	}
	// An init under way gives its Node the labels and taints that are being replaced, and has had no task to note them.
	if n := p.core.Election.Holder(); n != nil && n.LabelsAndTaints == nil {
		n.LabelsAndTaints = new(p.roster.Spec().LabelsAndTaints(n))
		p.roster.Save(n)
	}
	p.stored.Image = change.ImageDigests(image)
	p.save()
	p.roster.Serve(spec)
}

// check returns the keys that m changes, or why it cannot be served.
func (p *Planner) check(m manifests.Manifest) (*membership.Spec, []change.Key, error) {
	spec, err := membership.NewSpec(p.inherit(m))
	if err != nil {
		return nil, nil, protocol.Invalidf("%v", err)
	}
	keys := change.Keys(p.roster.Spec().Manifest, spec.Manifest)
	if err := cmp.Or(p.checkKeys(spec, keys), p.checkNodes(spec)); err != nil {
		return nil, nil, err
	}
	if p.core.Election.Begun() {
		p.noteShared()
	}
	return spec, keys, nil
}

func (p *Planner) checkKeys(spec *membership.Spec, keys []change.Key) error {
	var refusals []string
	served, begun, conflict := p.roster.Spec(), p.core.Election.Begun(), p.core.Conflict(p, rollout.Settings)
	for _, k := range keys {
		if k.Effect == string(change.Refused) && !k.PerNode && begun {
			refusals = append(refusals, k.Key+" cannot be changed by kiln apply: "+k.Detail)
		} else if k.Effect == string(change.Rollout) && conflict != nil {
			return protocol.Refusef("%s cannot change while %s; %s", k.Key, conflict.What, conflict.Remedy)
		}
	}
	if (spec.Manifest.Cluster.KubeProxy.Mode == "none") != (served.Manifest.Cluster.KubeProxy.Mode == "none") && begun {
		refusals = append(refusals, "cluster.kubeProxy.mode cannot be changed to or from none: two proxies, or none, would route the Services")
	}
	if spec.Manifest.Cluster.Network.Encrypted() && !served.Manifest.Cluster.Network.Encrypted() {
		if old := p.roster.Select((*membership.Node).CannotEncrypt); old != nil {
			refusals = append(refusals, "cluster.network.encryption needs a newer image, or "+rollout.Names(old)+" would go on in plain text; run kiln build and kiln upgrade first")
		}
	}
	if refusals != nil {
		return protocol.Invalidf("%s", strings.Join(refusals, "\n"))
	}
	if spec.Etcd != served.Etcd && (begun || served.Etcd > 0 && p.core.Election.EtcdFixed()) {
		return protocol.Invalidf("by roles and nodes, %d machines would run etcd in place of %d, but its members are fixed", spec.Etcd, served.Etcd)
	}
	return nil
}

func (p *Planner) checkNodes(spec *membership.Spec) error {
	served, taken, compared := p.roster.Spec(), map[string]int{}, map[[2]string]bool{}
	for _, n := range p.roster.Sorted() {
		from, _ := served.Place(n)
		to, seats := spec.Place(n)
		taken[to]++
		if why := misfit(spec, n, taken[to] > seats); why != "" {
			return protocol.Invalidf("%s is admitted as %s at %s, and the manifest %s; undo that, or run kiln node remove %[1]s first", n.Name, n.Role, n.Address, why)
		}
		if host := posedAs(spec, n); host != "" && posedAs(served, n) == "" {
			return protocol.Invalidf("cluster.apiServer or cluster.endpoint gives the API servers %s, for which %s's kubelet has a certificate too; choose another, or declare the machine under nodes", host, n.Name)
		}
		if !n.Committed || compared[[2]string{from, to}] {
			continue
		}
		compared[[2]string{from, to}] = true
		if k, refused := change.Refusal(served.Machine(n.Name, n.Role).Settings, spec.Machine(n.Name, n.Role).Settings); refused {
			return protocol.Invalidf("%s cannot be changed for %s: %s; give it to a new role, and replace the machine", k.Key, n.Name, k.Detail)
		}
	}
	return nil
}

// posedAs returns the name or address of a worker that the API servers have too, unless the manifest declares it.
func posedAs(spec *membership.Spec, n *membership.Node) string {
	if spec.Declares(n.Name) || n.Infra() || !n.InKubernetes() {
		return ""
	}
	_, parent, _ := strings.Cut(n.Name, ".")
	for _, host := range []string{n.Name, "*." + parent, n.Address.String()} {
		if spec.APIHosts[host] || strings.EqualFold(host, manifests.HostOf(spec.Manifest.Cluster.Endpoint.PublicName)) {
			return host
		}
	}
	return ""
}

// misfit says why spec has no room for an admitted node as it is. full means that others have all seats of its place.
func misfit(spec *membership.Spec, n *membership.Node, full bool) string {
	switch machine, owner := spec.Machine(n.Name, n.Role), spec.ByIP[n.Address]; {
	case machine.Role != n.Role:
		return "takes away its role (roles, or nodes." + n.Name + ".role)"
	case spec.Member(machine) != n.Member, !slices.Equal(slices.Sorted(slices.Values(machine.Runs)), slices.Sorted(slices.Values(n.Runs))):
		return "changes what it runs (runs)"
	case machine.IP.IsValid() && machine.IP != n.Address, n.Infra() && owner != "" && owner != n.Name:
		return "takes away its address (ip, under nodes)"
	case spec.Manifest.Cluster.GivesToServices(n.Address):
		return "gives its address to Services (cluster.addons.load-balancer)"
	case n.HoldsKeys() && full:
		return "has no place left for it (roles." + n.Role + ".count)"
	}
	return ""
}
