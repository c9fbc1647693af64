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
	// ProblemWrites means that a control plane's trial write has failed.
	ProblemWrites ProblemKind = "writes"
	// ProblemDeleted means that the machine's Node is gone from the cluster.
	ProblemDeleted ProblemKind = "deleted"
	ProblemOther   ProblemKind = "other"
)

// The kinds that the rendezvous finds.
const (
	// ProblemCluster explains a Health other than running.
	ProblemCluster     ProblemKind = "cluster"
	ProblemManifest    ProblemKind = "manifest"
	ProblemOtherCA     ProblemKind = "other-ca"
	ProblemRollout     ProblemKind = "rollout"
	ProblemImage       ProblemKind = "image"
	ProblemSilent      ProblemKind = "silent"
	ProblemNotReady    ProblemKind = "not-ready"
	ProblemAddress     ProblemKind = "address"
	ProblemCertificate ProblemKind = "certificate"
	ProblemRendezvous  ProblemKind = "rendezvous"
	ProblemBackup      ProblemKind = "backup"
	// ProblemError is a node's Error.
	ProblemError ProblemKind = "error"
)

// Problem is one thing that is wrong, and what to do about it.
type Problem struct {
	Kind ProblemKind `json:"kind"`
	// Subject is the unit, container or mount point that it is about, if any.
	Subject string `json:"subject,omitempty"`
	// Unready means that the node cannot work without the subject, even while its Node is still called Ready.
	Unready bool `json:"unready,omitempty"`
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
