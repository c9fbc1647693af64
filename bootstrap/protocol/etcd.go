package protocol

import "slices"

// RouteDefrag needs an operator's certificate.
const RouteDefrag = "/v1/operator/defrag"

// AlarmNoSpace is the alarm that etcd raises at its quota. It then takes only reads and deletions.
const AlarmNoSpace = "NOSPACE"

// EtcdMember is what a member of etcd says of itself, by way of its own machine.
type EtcdMember struct {
	// ID is in hex, as in etcd's log.
	ID      string `json:"id,omitempty"`
	Version string `json:"version,omitempty"`
	Leader  bool   `json:"leader,omitempty"`
	// Size is that of its database, which counts against Quota. InUse is what a defragmentation would leave. All are bytes.
	Size  int64 `json:"size,omitempty"`
	InUse int64 `json:"inUse,omitempty"`
	// Quota is zero if there is none.
	Quota int64 `json:"quota,omitempty"`
	// Alarms are the whole cluster's.
	Alarms []string `json:"alarms,omitempty"`
	// Error says why it does not answer, or cannot serve.
	Error string `json:"error,omitempty"`
}

// Full reports whether etcd refuses writes for want of space.
func (m EtcdMember) Full() bool { return slices.Contains(m.Alarms, AlarmNoSpace) }

// Percent is the share of the quota that so many bytes take.
func (m EtcdMember) Percent(bytes int64) int {
	if m.Quota <= 0 {
		return 0
	}
	return int(100 * bytes / m.Quota)
}

// DefragRequest starts or looks at a defragmentation.
type DefragRequest struct {
	// Run is a DefragPlan's, so that a request that is repeated starts no second one.
	Run    uint64 `json:"run,omitempty"`
	DryRun bool   `json:"dryRun,omitempty"`
}

// DefragPlan is where a defragmentation stands.
type DefragPlan struct {
	Run   uint64   `json:"run"`
	Steps []string `json:"steps"`
	Notes []string `json:"notes,omitempty"`
	// Progress is set while it is under way.
	Progress string         `json:"progress,omitempty"`
	Members  []Defragmented `json:"members,omitempty"`
	// Failure says why it ended early.
	Failure string `json:"failure,omitempty"`
	Done    bool   `json:"done"`
}

// Defragmented is the size of a member's database before and after.
type Defragmented struct {
	Name   string `json:"name"`
	Before int64  `json:"before"`
	After  int64  `json:"after"`
}

// DefragStep has the named machine defragment its member. The other members get it too, and keep still.
type DefragStep struct {
	ID   uint64 `json:"id"`
	Name string `json:"name"`
}

// DefragReport ends a DefragStep.
type DefragReport struct {
	ID      uint64 `json:"id"`
	Failure string `json:"failure,omitempty"`
}
