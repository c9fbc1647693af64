package protocol

import (
	"net/netip"
	"time"
)

// RouteShow takes a NodeRequest from an operator, and answers with a NodeDetail.
const RouteShow = "/v1/operator/show"

// The most that Vitals may list.
const (
	MaxDisks     = 32
	MaxAddresses = 16
	MaxUnits     = 64
)

// Vitals are what a node sees of its own machine. They hold no figure that changes by the second, since each change is a report.
type Vitals struct {
	Kernel    string    `json:"kernel"`
	Disks     []Disk    `json:"disks"`
	Addresses []Address `json:"addresses"`
	// Units are the services that run, and the units that should and do not.
	Units []Unit      `json:"units"`
	Clock ClockKeeper `json:"clock"`
}

// Disk is a writable, local file system.
type Disk struct {
	Path   string `json:"path"`
	Source string `json:"source"`
	Type   string `json:"type"`
	Bytes  uint64 `json:"bytes"`
	// Used and InodesUsed are percentages.
	Used       int `json:"used"`
	InodesUsed int `json:"inodesUsed"`
}

// Address is one that an interface has.
type Address struct {
	Interface string       `json:"interface"`
	Prefix    netip.Prefix `json:"prefix"`
}

// Unit is one of systemd's, or a container of a static pod or a built-in add-on.
type Unit struct {
	Name string `json:"name"`
	// State is systemd's word, such as running, failed or dead, or else crashing or masked.
	State    string `json:"state"`
	Restarts int    `json:"restarts,omitempty"`
}

// ClockKeeper is what keeps a machine's clock right.
type ClockKeeper string

// The keepers of a clock.
const (
	ClockTimeServer ClockKeeper = "time-server"
	// ClockHost is a container's, which has no clock of its own.
	ClockHost ClockKeeper = "host"
	// ClockNone drifts, until kiln-boot finds it too far from the rendezvous' and sets it.
	ClockNone ClockKeeper = "none"
)

// NodeDetail is all that the rendezvous knows of one machine.
type NodeDetail struct {
	NodeStatus
	Time    time.Time `json:"time"`
	Reboots int       `json:"reboots"`
	// Last is absent if the node has not reported since the rendezvous started, unless it was silent before.
	Last Sighting `json:"last,omitzero"`
}

// Sighting is the part of a report that describes the machine.
type Sighting struct {
	Time time.Time `json:"time"`
	// SkewSeconds is how far the node's clock was ahead of the rendezvous'.
	SkewSeconds float64   `json:"skewSeconds"`
	Problems    []Problem `json:"problems,omitempty"`
	// Vitals are absent for an image that is too old to send them.
	Vitals *Vitals `json:"vitals,omitempty"`
}
