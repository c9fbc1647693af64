package protocol

import (
	"net/netip"
	"time"

	"github.com/kiln/kiln/manifests"
)

// Health is where the cluster as a whole stands.
type Health string

// The kinds of health.
const (
	// HealthForming means that no init has been committed.
	HealthForming Health = "forming"
	// HealthRunning means that an API server is ready.
	HealthRunning Health = "running"
	// HealthDown means that none is, though enough etcd members are alive.
	HealthDown Health = "down"
	// HealthQuorumLost means that half or more of the etcd members are silent.
	HealthQuorumLost Health = "quorum-lost"
)

// Status is what an operator sees. It holds no secret.
type Status struct {
	// Revision changes when anything but the times does.
	Revision string    `json:"revision"`
	Time     time.Time `json:"time"`
	Cluster  string    `json:"cluster"`
	Health   Health    `json:"health"`
	// Advice explains a Health other than running.
	Advice string `json:"advice,omitempty"`
	// Founder is the node whose init was committed.
	Founder string `json:"founder,omitempty"`
	// Ready counts the Nodes that are. Expected counts the manifest's machines.
	Ready    int `json:"ready"`
	Expected int `json:"expected"`
	// Addons is absent for a cluster that has none.
	Addons AddonStatus `json:"addons,omitzero"`
	// Rollout is the last upgrade's, if there was one.
	Rollout Rollout `json:"rollout,omitzero"`
	// Change is absent while everything runs the manifest's settings.
	Change ChangeStatus `json:"change,omitzero"`
	// Certificates are those of no node: the operator's own, and the CAs.
	Certificates []Certificate `json:"certificates,omitempty"`
	// Nodes are the admitted machines, by name.
	Nodes []NodeStatus `json:"nodes"`
	// Applicants have a genuine credential but were not admitted.
	Applicants []Applicant `json:"applicants"`
}

// NodeStatus is one admitted machine.
type NodeStatus struct {
	Name       string           `json:"name"`
	Role       string           `json:"role"`
	Runs       []manifests.Duty `json:"runs"`
	Address    netip.Addr       `json:"address"`
	Key        string           `json:"key"`
	Kubernetes string           `json:"kubernetes"`
	Step       Step             `json:"step"`
	Phase      Phase            `json:"phase"`
	// Since is when Phase began.
	Since  time.Time `json:"since"`
	Detail string    `json:"detail,omitempty"`
	BootID string    `json:"bootID,omitempty"`
	// Ready means that the node says so, is not silent, and has no token left.
	Ready bool `json:"ready"`
	// Serving is true for a control plane whose API server is ready.
	Serving bool `json:"serving,omitempty"`
	// Silent is true when its heartbeats have stopped.
	Silent bool `json:"silent,omitempty"`
	// Seen is unset for a node not heard since the rendezvous started. Of a ready node only reports count.
	Seen  time.Time `json:"seen,omitzero"`
	Error string    `json:"error,omitempty"`
	// Removal says what the node's removal is doing, if one is under way.
	Removal string `json:"removal,omitempty"`
	// Slots has the root hashes of its images.
	Slots Slots `json:"slots,omitzero"`
	// Upgrade says what the node's upgrade is doing, while it has a step.
	Upgrade string `json:"upgrade,omitempty"`
	// Certificates are the machine's, soonest to end first. A silent node may have none listed.
	Certificates []Certificate `json:"certificates,omitempty"`
	// Advice names each thing that is wrong, and what to do.
	Advice []string `json:"advice,omitempty"`
}

// Applicant is a machine that asked to enrol in the last minutes, in vain.
type Applicant struct {
	Name    string     `json:"name"`
	Role    string     `json:"role"`
	Address netip.Addr `json:"address"`
	// Source is where its connection came from.
	Source netip.Addr `json:"source"`
	Key    string     `json:"key"`
	// Pending is true when approval would admit it.
	Pending bool      `json:"pending"`
	Reason  string    `json:"reason"`
	Since   time.Time `json:"since"`
}
