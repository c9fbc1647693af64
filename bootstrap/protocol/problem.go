package protocol

import "time"

// ProblemKind sorts problems, for scripts and for the metrics.
type ProblemKind string

// The kinds that a node finds in itself.
const (
	ProblemDisk     ProblemKind = "disk"
	ProblemUnit     ProblemKind = "unit"
	ProblemCrash    ProblemKind = "crash"
	ProblemClock    ProblemKind = "clock"
	ProblemUserData ProblemKind = "user-data"
	ProblemRepair   ProblemKind = "repair"
	// ProblemEtcdAlarm means that etcd refuses writes. From any member, it makes the whole cluster read-only.
	ProblemEtcdAlarm ProblemKind = "etcd-alarm"
	// ProblemEtcdSize means that etcd nears its quota.
	ProblemEtcdSize ProblemKind = "etcd-size"
	ProblemSecurity ProblemKind = "security"
	// ProblemOther also stands for a kind that the rendezvous does not know.
	ProblemOther ProblemKind = "other"
)

// Problem is one thing that is wrong, and what to do about it.
type Problem struct {
	Kind ProblemKind `json:"kind"`
	// Notice is true for what is worth knowing and leaves the cluster well, such as a repair that worked.
	Notice bool `json:"notice,omitempty"`
	// Message is a clause with no full stop, which does not name the node.
	Message string `json:"message"`
	// Remedy is a clause in the imperative. ThisNode in it stands for the node's name.
	Remedy string `json:"remedy,omitempty"`
	// Since is when it was first seen.
	Since time.Time `json:"since,omitzero"`
}

// ThisNode lets a remedy name a command for a node, where the name is not at hand.
const ThisNode = "{node}"

// MaxProblems is the most that a Report may list.
const MaxProblems = 32
