package protocol

import (
	"cmp"
	"time"
)

// The routes of an upgrade.
const (
	// RouteUpgrade needs an operator's certificate.
	RouteUpgrade = "/v1/operator/upgrade"
	// RouteUpgraded takes an UpgradeReport from a node.
	RouteUpgraded = "/v1/node/upgraded"
)

// Limits on an UpgradeRequest.
const (
	MaxUpgradeBatch = 100
	MinPatience     = 30 * time.Second
	MaxPatience     = 24 * time.Hour
)

// UpgradeRequest starts, changes or looks at a rollout.
type UpgradeRequest struct {
	// Image is absent to look at the last rollout, or to cancel it.
	Image *Image `json:"image,omitempty"`
	// Only holds names of nodes and of roles. Without any, all machines are meant.
	Only []string `json:"only,omitempty"`
	// Batch is how many workers go at once. Zero means a tenth of them.
	Batch int `json:"batch,omitempty"`
	// PatienceSeconds is how long a new image gets to become ready.
	PatienceSeconds int64 `json:"patienceSeconds,omitempty"`
	// Force deletes pods whatever their disruption budgets say.
	Force  bool `json:"force,omitempty"`
	DryRun bool `json:"dryRun,omitempty"`
	Cancel bool `json:"cancel,omitempty"`
}

// UpgradePlan says what a rollout has yet to do. Without Steps there is nothing.
type UpgradePlan struct {
	Cluster string   `json:"cluster"`
	Steps   []string `json:"steps"`
	Notes   []string `json:"notes,omitempty"`
	// Rollout is the one that is under way, or else the last.
	Rollout Rollout `json:"rollout,omitzero"`
}

// RolloutState is where a rollout stands.
type RolloutState string

// The states of a rollout.
const (
	RolloutRunning RolloutState = "running"
	// RolloutStopping lets no more machines begin, and waits for those that have.
	RolloutStopping RolloutState = "stopping"
	RolloutStopped  RolloutState = "stopped"
	RolloutDone     RolloutState = "done"
)

// Rollout is an upgrade's progress.
type Rollout struct {
	State      RolloutState `json:"state"`
	Repository string       `json:"repository,omitempty"`
	Digest     string       `json:"digest"`
	// Image is the image's Name.
	Image string `json:"image,omitempty"`
	// From is the cluster's Kubernetes when it began, and Kubernetes the image's.
	From       string    `json:"from"`
	Kubernetes string    `json:"kubernetes"`
	Only       []string  `json:"only,omitempty"`
	Began      time.Time `json:"began"`
	Ended      time.Time `json:"ended,omitzero"`
	// Of the Machines that it means, some are Done, some are Busy with a step,
	// and some have the image Staged in their idle slot.
	Machines int `json:"machines"`
	Done     int `json:"done"`
	Busy     int `json:"busy"`
	Staged   int `json:"staged"`
	// Doing has a line for each of the first things that are going on.
	Doing []string `json:"doing,omitempty"`
	// Reason says why it stops.
	Reason string `json:"reason,omitempty"`
}

// ImageName is the digest if the rendezvous is of a release that sends no name.
func (r Rollout) ImageName() string { return cmp.Or(r.Image, r.Digest) }

// UnderWay reports whether machines may still be changed.
func (r Rollout) UnderWay() bool { return r.State == RolloutRunning || r.State == RolloutStopping }

// UpgradeStep is how far a machine's upgrade has come.
type UpgradeStep string

// The steps in their order. The machine does its own stage, kubeadm and reboot, and a control plane the others.
const (
	// UpgradeStage writes the idle slot and imports its container images.
	UpgradeStage   UpgradeStep = "stage"
	UpgradeDrain   UpgradeStep = "drain"
	UpgradeKubeadm UpgradeStep = "kubeadm"
	// UpgradeReboot lasts until the machine reports that it has kept the image.
	UpgradeReboot   UpgradeStep = "reboot"
	UpgradeUncordon UpgradeStep = "uncordon"
	// UpgradeAddons moves kube-proxy and CoreDNS, once, after the last control plane.
	UpgradeAddons UpgradeStep = "addons"
)

// Upgrade is a step for a machine to do to itself. Doing it twice is harmless.
type Upgrade struct {
	// ID changes with each step, so that a late result settles nothing newer.
	ID    uint64      `json:"id"`
	Step  UpgradeStep `json:"step"`
	Image Image       `json:"image"`
	// First is set for the control plane that moves the cluster's own configuration.
	First           bool  `json:"first,omitempty"`
	PatienceSeconds int64 `json:"patienceSeconds"`
}

// UpgradeJob is a step for a control plane to do inside the cluster. Doing it twice is harmless.
type UpgradeJob struct {
	ID   uint64      `json:"id"`
	Step UpgradeStep `json:"step"`
	// Name is the Node's, and empty for UpgradeAddons.
	Name  string `json:"name,omitempty"`
	Force bool   `json:"force,omitempty"`
	// Silent means that nobody may be there to end its pods.
	Silent bool `json:"silent,omitempty"`
}

// UpgradeReport says how an Upgrade or an UpgradeJob stands. With neither text, it is done.
type UpgradeReport struct {
	ID   uint64 `json:"id"`
	Name string `json:"name,omitempty"`
	// Waiting is what the step is at, or what holds it up.
	Waiting string `json:"waiting,omitempty"`
	// Failure stops the rollout, whatever Force says.
	Failure string `json:"failure,omitempty"`
}

// Booted is the image that a node runs.
type Booted struct {
	Slots
	// Kubernetes and Etcd are full versions without a leading v.
	Kubernetes string `json:"kubernetes"`
	Etcd       string `json:"etcd"`
}
