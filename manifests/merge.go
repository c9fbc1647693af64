package manifests

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// ForRole returns what takes effect on an unnamed machine of the role. A
// built-in role need not be declared.
func (m Manifest) ForRole(name string) (Machine, error) {
	if _, declared := m.Roles[name]; !declared && !isDuty(name) {
		return Machine{}, Inputf("there is no role %s; %s", quote(name), suggest(name, m.roleNames()))
	}
	return m.roleMachine(name), nil
}

// ForNode returns what takes effect on a machine that the manifest names.
func (m Manifest) ForNode(name string) (Machine, error) {
	if len(m.Nodes) == 0 {
		return Machine{}, Inputf("the manifest names no nodes; add %s under nodes, or use --role", quote(name))
	}
	if _, ok := m.Nodes[name]; !ok {
		return Machine{}, Inputf("there is no node %s; %s", quote(name), suggest(name, sortedKeys(m.Nodes)))
	}
	return m.nodeMachine(name), nil
}

// Machines lists every named node, then the unnamed rest of each role's count.
// In both parts control planes come first, and names decide the rest.
func (m Manifest) Machines() []Machine {
	var all []Machine
	for _, g := range m.groups() {
		for range g.count {
			if g.node != "" {
				all = append(all, m.nodeMachine(g.node))
			} else {
				all = append(all, m.roleMachine(g.role))
			}
		}
	}
	return all
}

// Count is the number of declared machines that have the duty.
func (m Manifest) Count(d Duty) int {
	return m.count(func(g group) bool { return g.plays(d) })
}

// StackedEtcd reports whether kubeadm runs etcd on the control planes: no
// machine runs etcd, or exactly the control planes do. Otherwise the machines
// that run etcd are its members, and kubeadm knows it as external.
func (m Manifest) StackedEtcd() bool {
	return m.Count(Etcd) == 0 || m.count(func(g group) bool { return g.plays(Etcd) != g.plays(ControlPlane) }) == 0
}

// Effective returns the manifest with each node's settings as they take effect.
// The result means the same as m.
func (m Manifest) Effective() Manifest {
	nodes := make(map[string]Node, len(m.Nodes))
	for name, node := range m.Nodes {
		node.Settings = m.nodeMachine(name).Settings
		nodes[name] = node
	}
	m.Nodes = nodes
	return m
}

// group is one named node, or all the unnamed machines of a role.
type group struct {
	node, role string
	runs       []Duty
	count      int
}

func (g group) plays(d Duty) bool { return slices.Contains(g.runs, d) }

func (g group) inKubernetes() bool { return g.plays(ControlPlane) || g.plays(Worker) }

func (m Manifest) groups() []group {
	var nodes, roles []group
	named := map[string]int{}
	for name, node := range m.Nodes {
		nodes = append(nodes, group{name, node.Role, node.Runs, 1})
		named[node.Role]++
	}
	for name, role := range m.Roles {
		if role.Count > named[name] {
			roles = append(roles, group{"", name, role.Runs, role.Count - named[name]})
		}
	}
	order := func(a, b group) int {
		return cmp.Or(
			cmp.Compare(slices.Index(duties, chiefDuty(a.runs)), slices.Index(duties, chiefDuty(b.runs))),
			cmp.Compare(a.node, b.node), cmp.Compare(a.role, b.role))
	}
	slices.SortFunc(nodes, order)
	slices.SortFunc(roles, order)
	return append(nodes, roles...)
}

func (m Manifest) count(match func(group) bool) int {
	n := 0
	for _, g := range m.groups() {
		if match(g) {
			n += g.count
		}
	}
	return n
}

// roleNames lists the built-in roles, then the declared ones.
func (m Manifest) roleNames() []string {
	var names []string
	for _, duty := range duties {
		names = append(names, string(duty))
	}
	return append(names, slices.DeleteFunc(sortedKeys(m.Roles), isDuty)...)
}

func (m Manifest) roleMachine(name string) Machine { return m.machine("", Node{Role: name}) }

func (m Manifest) nodeMachine(name string) Machine { return m.machine(name, m.Nodes[name]) }

// controlPlaneTaint keeps ordinary pods off a control plane that is no worker.
const controlPlaneTaint = "node-role.kubernetes.io/control-plane:NoSchedule"

func (m Manifest) machine(name string, node Node) Machine {
	role, declared := m.Roles[node.Role]
	if !declared {
		role.Runs = []Duty{Duty(node.Role)}
	}
	if len(node.Runs) == 0 {
		node.Runs = role.Runs
	}
	machine := Machine{Name: name, Role: node.Role, IP: node.IP, AccessIP: node.AccessIP, PublicName: node.PublicName, Runs: slices.Clone(node.Runs)}
	if machine.Plays(ControlPlane) && !machine.Plays(Worker) {
		machine.Taints = []string{controlPlaneTaint}
	}
	machine.Settings = machine.merge(m.Cluster.Node).merge(role.Settings).merge(node.Settings)
	return machine
}

// merge lays over on s: maps merge by key and lists add up. The result shares
// nothing with either.
func (s Settings) merge(over Settings) Settings {
	merged := Settings{
		SSHKeys: union(s.SSHKeys, over.SSHKeys, strings.TrimSpace),
		Labels:  overlay(s.Labels, over.Labels),
		Taints:  union(s.Taints, over.Taints, taintIdentity),
		Kubelet: Kubelet{
			Args:   overlay(s.Kubelet.Args, over.Kubelet.Args),
			Config: s.Kubelet.Config.Merge(over.Kubelet.Config),
		},
		IPFrom:   cmp.Or(over.IPFrom, s.IPFrom),
		Network:  s.Network.merge(over.Network),
		Firewall: s.Firewall.merge(over.Firewall),
		UserData: s.UserData.merge(over.UserData),
		Disks:    mergeDisks(s.Disks, over.Disks),
		Kubeadm: Kubeadm{
			IgnorePreflightErrors: union(s.Kubeadm.IgnorePreflightErrors, over.Kubeadm.IgnorePreflightErrors, strings.ToLower),
			Patches:               overlay(s.Kubeadm.Patches, over.Kubeadm.Patches),
		},
		Containerd: Containerd{
			SandboxImage:   cmp.Or(over.Containerd.SandboxImage, s.Containerd.SandboxImage),
			Socket:         cmp.Or(over.Containerd.Socket, s.Containerd.Socket),
			CgroupDriver:   cmp.Or(over.Containerd.CgroupDriver, s.Containerd.CgroupDriver),
			DefaultRuntime: cmp.Or(over.Containerd.DefaultRuntime, s.Containerd.DefaultRuntime),
			Config:         s.Containerd.Config.Merge(over.Containerd.Config),
		},
	}
	merged.complete()
	return merged
}

func overlay[M ~map[string]V, V any](below, above M) M {
	if len(below)+len(above) == 0 {
		return nil
	}
	merged := make(M, len(below)+len(above))
	maps.Copy(merged, below)
	maps.Copy(merged, above)
	return merged
}

// union appends above to below. An item takes the place of one with its identity.
func union(below, above []string, identity func(string) string) []string {
	var merged []string
	place := map[string]int{}
	for _, item := range slices.Concat(below, above) {
		if i, ok := place[identity(item)]; ok {
			merged[i] = item
			continue
		}
		place[identity(item)] = len(merged)
		merged = append(merged, item)
	}
	return merged
}

// taintIdentity is key:Effect, of which Kubernetes allows a node only one.
func taintIdentity(taint string) string {
	pair, effect, _ := strings.Cut(taint, ":")
	key, _, _ := strings.Cut(pair, "=")
	return key + ":" + effect
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
