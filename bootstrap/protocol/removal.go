package protocol

import "net/netip"

// The routes of a removal.
const (
	// RouteRemove needs an operator's certificate.
	RouteRemove = "/v1/operator/remove"
	// RouteRemoved takes a RemovalReport from a control plane.
	RouteRemoved = "/v1/node/removed"
	// RouteWiped is a removed machine's last word.
	RouteWiped = "/v1/node/wiped"
)

// These answer a machine that is no longer part of the cluster, in place of its desired state.
const (
	// CodeWipe has it erase its state and power off.
	CodeWipe Code = "wipe"
	// CodeHalt has it stop its programs for good, and keep its disk.
	CodeHalt Code = "halt"
)

// HealthWiped means that an operator has removed every machine. It is final.
const HealthWiped Health = "wiped"

// RemoveRequest starts, changes or looks at a removal.
type RemoveRequest struct {
	Name string `json:"name,omitempty"`
	// Key is a RemovalPlan's, so that a machine that has since taken the name is not meant.
	Key string `json:"key,omitempty"`
	// All means every machine, in place of Name.
	All    bool `json:"all,omitempty"`
	DryRun bool `json:"dryRun,omitempty"`
	// Force deletes pods whatever their disruption budgets say.
	Force bool `json:"force,omitempty"`
	// Cancel keeps a node that is still being drained.
	Cancel bool `json:"cancel,omitempty"`
}

// RemovalPlan says what a removal has yet to do.
type RemovalPlan struct {
	Name  string   `json:"name"`
	Key   string   `json:"key,omitempty"`
	Steps []string `json:"steps"`
	Notes []string `json:"notes,omitempty"`
	// Progress is set while the removal is under way.
	Progress string `json:"progress,omitempty"`
	Done     bool   `json:"done"`
	// Unwiped names the removed machines that have not said that they are wiped.
	Unwiped []string `json:"unwiped,omitempty"`
}

// RemovalStep is how far a removal has come.
type RemovalStep string

// The first four are the steps in their order.
const (
	RemovalDrain RemovalStep = "drain"
	RemovalEtcd  RemovalStep = "etcd"
	// RemovalWipe is the machine's own. A control plane does the others.
	RemovalWipe   RemovalStep = "wipe"
	RemovalDelete RemovalStep = "delete"
	// RemovalUncordon undoes a drain that was cancelled.
	RemovalUncordon RemovalStep = "uncordon"
	// RemovalForget is RemovalDelete, unless the cluster still hears from the Node.
	RemovalForget RemovalStep = "forget"
)

// Removal is one step for a control plane to do. Doing it twice is harmless.
type Removal struct {
	// ID changes with each step, so that a late result settles nothing newer.
	ID      uint64      `json:"id"`
	Step    RemovalStep `json:"step"`
	Name    string      `json:"name"`
	Address netip.Addr  `json:"address"`
	Force   bool        `json:"force,omitempty"`
	// Silent means that nobody may be there to end its pods.
	Silent bool `json:"silent,omitempty"`
}

// RemovalReport says how a try at a Removal went.
type RemovalReport struct {
	ID   uint64 `json:"id"`
	Name string `json:"name"`
	// Waiting is what holds the step up, and empty once it is done.
	Waiting string `json:"waiting,omitempty"`
}
