package kube

import (
	"net/netip"
	"time"
)

// Object is any type that embeds ObjectMeta, as `json:"metadata"`.
type Object interface{ Meta() ObjectMeta }

// TypeMeta is embedded without a tag. Apply needs it filled in.
type TypeMeta struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`
}

// ObjectMeta is what every object has.
type ObjectMeta struct {
	Name              string            `json:"name,omitempty"`
	GenerateName      string            `json:"generateName,omitempty"`
	Namespace         string            `json:"namespace,omitempty"`
	UID               string            `json:"uid,omitempty"`
	ResourceVersion   string            `json:"resourceVersion,omitempty"`
	Labels            map[string]string `json:"labels,omitempty"`
	Annotations       map[string]string `json:"annotations,omitempty"`
	CreationTimestamp time.Time         `json:"creationTimestamp,omitzero"`
	DeletionTimestamp time.Time         `json:"deletionTimestamp,omitzero"`
}

// Meta makes the embedding type an Object.
func (m ObjectMeta) Meta() ObjectMeta { return m }

// Condition is one aspect of an object's status.
type Condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// Conditions are an object's conditions.
type Conditions []Condition

// Get returns the condition of a type, or the zero Condition.
func (cs Conditions) Get(conditionType string) Condition {
	for _, c := range cs {
		if c.Type == conditionType {
			return c
		}
	}
	return Condition{}
}

// True reports whether the condition of a type holds.
func (cs Conditions) True(conditionType string) bool { return cs.Get(conditionType).Status == "True" }

// RevokedReason is that of the condition Ready on a revoked machine's Node. It stays until a replacement's kubelet reports.
const RevokedReason = "KilnRevoked"

// PeerAddress is the Node's InternalIP, or zero if it has none or its machine is revoked.
func PeerAddress(addresses []NodeAddress, conditions Conditions) (address netip.Addr) {
	if conditions.Get("Ready").Reason != RevokedReason {
		address, _ = netip.ParseAddr(InternalIP(addresses))
	}
	return address
}

// Node is a machine, as Kubernetes knows it.
type Node struct {
	TypeMeta
	ObjectMeta `json:"metadata"`
	Spec       NodeSpec   `json:"spec,omitzero"`
	Status     NodeStatus `json:"status,omitzero"`
}

// NodeSpec is what was decided about a Node.
type NodeSpec struct {
	PodCIDRs      []string `json:"podCIDRs,omitempty"`
	Unschedulable bool     `json:"unschedulable,omitempty"`
	Taints        []Taint  `json:"taints,omitempty"`
}

// Taint keeps pods off a Node.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// NodeStatus is what a kubelet reports.
type NodeStatus struct {
	Conditions Conditions    `json:"conditions,omitempty"`
	Addresses  []NodeAddress `json:"addresses,omitempty"`
	NodeInfo   NodeInfo      `json:"nodeInfo,omitzero"`
}

// NodeAddress is an address or a name of a Node.
type NodeAddress struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

// NodeInfo identifies a Node's machine and software.
type NodeInfo struct {
	MachineID      string `json:"machineID"`
	SystemUUID     string `json:"systemUUID"`
	BootID         string `json:"bootID"`
	KubeletVersion string `json:"kubeletVersion"`
}

// Ready reports whether the Node can run pods.
func (n Node) Ready() bool { return n.Status.Conditions.True("Ready") }

// InternalIP returns the address that the Node's peers dial, or "".
func (n Node) InternalIP() string { return InternalIP(n.Status.Addresses) }

// InternalIP is Node.InternalIP for those who decode only the addresses.
func InternalIP(addresses []NodeAddress) string {
	for _, a := range addresses {
		if a.Type == "InternalIP" {
			return a.Address
		}
	}
	return ""
}

// PolicyAnnotation holds the ID of the boot in which a Node enforces NetworkPolicy, and so lapses if it goes back to an older image.
const PolicyAnnotation = "kiln/enforces-network-policy"

// EnforcesPolicy reports whether the built-in network enforces NetworkPolicy on the Node.
func (n Node) EnforcesPolicy() bool {
	return n.Status.NodeInfo.BootID != "" && n.Annotations[PolicyAnnotation] == n.Status.NodeInfo.BootID
}
