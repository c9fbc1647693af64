package formation

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/protocol"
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
		{"roles", m.Roles},
		{"nodes", m.Nodes},
	}
}

func (s *State) differences(m manifests.Manifest) []setting {
	served := settings(s.plan.Manifest)
	var changed []setting
	for i, other := range settings(s.inherit(m)) {
		a, errA := json.Marshal(served[i].value)
		b, errB := json.Marshal(other.value)
		if errA != nil || errB != nil || !bytes.Equal(a, b) {
			changed = append(changed, other)
		}
	}
	return changed
}

// Differences names the settings in which m is not the manifest being served.
func (s *State) Differences(m manifests.Manifest) []string {
	paths := []string{}
	for _, d := range s.differences(m) {
		paths = append(paths, d.path)
	}
	return paths
}

// Apply serves m from now on, unless that would contradict what exists. It asks for no consent.
func (s *State) Apply(now time.Time, m manifests.Manifest) error {
	r := protocol.ChangeRequest{Manifest: m, DryRun: true, Batch: s.change.Batch}
	planned, err := s.Change(now, r)
	if err == nil {
		r.DryRun, r.Consent = false, planned.Consent
		_, err = s.Change(now, r)
	}
	return err
}

// Change plans a manifest and, unless it is a dry run, serves it and lets a stopped rollout go on.
func (s *State) Change(now time.Time, r protocol.ChangeRequest) (protocol.ChangePlan, error) {
	defer s.advance(now)
	if r.Batch < 0 || r.Batch > largestBatch {
		return protocol.ChangePlan{}, invalidf("a batch cannot be %d machines; give 1 to %d", r.Batch, largestBatch)
	}
	p, err := newPlan(s.inherit(r.Manifest))
	if err != nil {
		return protocol.ChangePlan{}, invalidf("%v", err)
	}
	keys, image := change.Keys(s.plan.Manifest, p.Manifest), change.ImageDigests(r.Manifest.Image)
	if err := s.checkChange(&p, keys); err != nil {
		return protocol.ChangePlan{}, err
	}
	differs := len(keys) > 0
	if s.change.Image != nil {
		keys = append(change.ImageKeys(s.change.Image, image), keys...)
	}
	if s.begun() {
		s.noteShared()
	}
	planned := s.planChange(&p, keys, r.Batch)
	planned.Changed = s.Differences(r.Manifest)
	if r.DryRun {
		return planned, nil
	}
	if planned.Consent != "" && r.Consent != planned.Consent {
		return planned, refusef("what this manifest would delete is not what was agreed to; run kiln apply again, and read its plan")
	}
	for _, n := range s.byKey {
		had := s.marks(n)
		n.LabelsAndTaints = &had
	}
	if differs {
		s.change.Manifest++
		s.change.Proven = nil
	}
	switch {
	case !s.begun():
		s.change.Shared = nil
	case s.change.Frozen:
		for part := range s.change.Shared {
			s.change.Shared[part] = ""
		}
	}
	s.change.Frozen = false
	s.plan, s.change.Image, s.change.Batch, s.change.Stopped = p, image, r.Batch, ""
	s.put(manifestRecord, p.Manifest)
	s.saveChange()
	s.pending.WakeAll = true
	return planned, nil
}

// begun reports whether kubeadm init may have used the manifest. An etcd
// on machines of its own keeps what an init wrote that never finished.
func (s *State) begun() bool {
	return s.Formed() || s.Restoring() || s.cluster.Lease != nil || s.plan.etcd > 0 && s.cluster.Fence > 0
}

func (s *State) checkChange(p *plan, keys []change.Key) error {
	var refusals []string
	for _, k := range keys {
		if k.Effect == string(change.Refused) && !k.PerNode && s.begun() {
			refusals = append(refusals, k.Key+" cannot be changed by kiln apply: "+k.Detail)
		} else if k.Effect == string(change.Rollout) && (s.upgrading() || s.cluster.Moving) {
			return refusef("%s cannot change in the middle of an upgrade; let kiln upgrade finish first", k.Key)
		}
	}
	if (p.Cluster.KubeProxy.Mode == "none") != (s.plan.Cluster.KubeProxy.Mode == "none") && s.begun() {
		refusals = append(refusals, "cluster.kubeProxy.mode cannot be changed to or from none: two proxies, or none, would route the Services")
	}
	if n := s.olderPlane(); n != nil && refusals == nil {
		for _, k := range keys {
			if k.Shared && !k.PerNode {
				refusals = append(refusals, k.Key+" cannot be changed while "+n.Name+" runs the image of an older Kiln; replace that control plane first")
			}
		}
	}
	if refusals != nil {
		return invalidf("%s", strings.Join(refusals, "\n"))
	}
	if p.etcd != s.plan.etcd && (s.begun() || s.plan.etcd > 0 && s.etcdFixed()) {
		return invalidf("by roles and nodes, %d machines would run etcd in place of %d, but its members are fixed", p.etcd, s.plan.etcd)
	}
	taken, compared := map[string]int{}, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(s.byName)) {
		n := s.byName[name]
		if err := p.checkKeeps(n, taken); err != nil {
			return err
		}
		if host := p.posedAs(n); host != "" && s.plan.posedAs(n) == "" {
			return invalidf("cluster.apiServer or cluster.endpoint gives the API servers %s, for which %s's kubelet has a certificate too; choose another, or declare the machine under nodes", host, name)
		}
		from, _ := s.plan.place(name, n.Role)
		to, _ := p.place(name, n.Role)
		if !n.Committed || compared[from+" "+to] {
			continue
		}
		compared[from+" "+to] = true
		was, _ := s.plan.machine(name, n.Role)
		is, _ := p.machine(name, n.Role)
		if k, refused := change.Refusal(was.Settings, is.Settings); refused {
			return invalidf("%s cannot be changed for %s: %s; give it to a new role, and replace the machine", k.Key, name, k.Detail)
		}
	}
	return nil
}

// posedAs returns the name or address of a worker that the API servers have too, unless the manifest declares it.
func (p *plan) posedAs(n *node) string {
	if _, declared := p.nodes[n.Name]; declared || n.inCore() || !n.inKubernetes() {
		return ""
	}
	_, parent, _ := strings.Cut(n.Name, ".")
	for _, host := range []string{n.Name, "*." + parent, n.Address.String()} {
		if p.apiHosts[host] || strings.EqualFold(host, manifests.HostOf(p.Cluster.Endpoint.PublicName)) {
			return host
		}
	}
	return ""
}

// checkKeeps says why the plan has no room for an admitted node as it is.
// taken counts the seats of the nodes before it.
func (p *plan) checkKeeps(n *node, taken map[string]int) error {
	machine, ok := p.machine(n.Name, n.Role)
	place, seats := p.place(n.Name, n.Role)
	taken[place]++
	var why string
	switch owner := p.byIP[n.Address]; {
	case !ok || machine.Role != n.Role:
		why = "takes away its role (roles, or nodes." + n.Name + ".role)"
	case p.member(machine) != n.Member, !slices.Equal(slices.Sorted(slices.Values(machine.Runs)), slices.Sorted(slices.Values(n.Runs))):
		why = "changes what it runs (runs)"
	case machine.IP.IsValid() && machine.IP != n.Address, n.inCore() && owner != "" && owner != n.Name:
		why = "takes away its address (ip, under nodes)"
	case n.capped() && taken[place] > seats:
		why = "has no place left for it (roles." + n.Role + ".count)"
	default:
		return nil
	}
	return invalidf("%s is admitted as %s at %s, and the manifest %s; undo that, or run kiln node remove %[1]s first", n.Name, n.Role, n.Address, why)
}

func invalidf(format string, args ...any) error {
	return protocol.Errorf(protocol.CodeInvalid, format, args...)
}
