package manifests

import (
	"cmp"
	"net/netip"
	"slices"
)

// Plan is the cluster at a glance.
type Plan struct {
	Name       string     `json:"name"`
	Kubernetes string     `json:"kubernetes"`
	Rendezvous []string   `json:"rendezvous"`
	Hosted     bool       `json:"hosted,omitempty"`
	Endpoint   Endpoint   `json:"endpoint"`
	Machines   []PlanRow  `json:"machines"`
	Etcd       PlanEtcd   `json:"etcd"`
	Network    Network    `json:"network"`
	Capacity   PlanLimits `json:"capacity"`
}

// PlanRow is one named node, or the unnamed machines of a role.
type PlanRow struct {
	Role  string     `json:"role"`
	Name  string     `json:"name,omitempty"`
	Count int        `json:"count"`
	Runs  []Duty     `json:"runs"`
	IP    netip.Addr `json:"ip,omitzero"`
}

// PlanEtcd describes the cluster's etcd.
type PlanEtcd struct {
	Stacked bool `json:"stacked"`
	Members int  `json:"members"`
	// Spare is how many members may fail.
	Spare int `json:"spare"`
}

// PlanLimits is what the ranges have room for.
type PlanLimits struct {
	// Nodes counts the declared machines that take a share of the pod range.
	Nodes        int `json:"nodes"`
	MaxNodes     int `json:"maxNodes"`
	PodAddresses int `json:"podAddressesPerNode"`
	Services     int `json:"services"`
}

// Plan sums the manifest up.
func (m Manifest) Plan() Plan {
	n := m.Cluster.Network
	p := Plan{
		Name: m.Name, Kubernetes: m.Image.Kubernetes, Rendezvous: m.Rendezvous.URLs, Hosted: m.Rendezvous.Hosted, Endpoint: m.Cluster.Endpoint, Network: n,
		Machines: []PlanRow{},
		Etcd:     PlanEtcd{Stacked: m.StackedEtcd(), Members: cmp.Or(m.Count(Etcd), m.Count(ControlPlane))},
		Capacity: PlanLimits{
			Nodes:    m.count(group.inKubernetes),
			MaxNodes: 1 << (n.NodePrefix - n.Pods.Bits()), PodAddresses: n.PodsPerNode(), Services: 1<<(32-n.Services.Bits()) - 2,
		},
	}
	p.Etcd.Spare = (p.Etcd.Members - 1) / 2
	if n.DualStack() {
		p.Capacity.MaxNodes = min(p.Capacity.MaxNodes, 1<<(n.IPv6.NodePrefix-n.IPv6.Pods.Bits()))
	}
	for _, g := range m.groups() {
		p.Machines = append(p.Machines, PlanRow{g.role, g.node, g.count, g.runs, m.Nodes[g.node].IP})
	}
	slices.SortStableFunc(p.Machines, func(a, b PlanRow) int {
		return cmp.Or(cmp.Compare(slices.Index(duties, chiefDuty(a.Runs)), slices.Index(duties, chiefDuty(b.Runs))), cmp.Compare(a.Role, b.Role))
	})
	return p
}
