package protocol

import (
	"net/netip"
	"time"
)

// Phase is where a node stands, by its own word.
type Phase string

// The phases, in their usual order.
const (
	PhaseEnrolled  Phase = "enrolled"
	PhasePreparing Phase = "preparing"
	PhaseWaiting   Phase = "waiting"
	PhaseWiping    Phase = "wiping"
	PhaseInit      Phase = "init"
	PhaseJoining   Phase = "joining"
	// PhaseStarting follows kubeadm, or a reboot, until the Node is Ready.
	PhaseStarting Phase = "starting"
	PhaseReady    Phase = "ready"
	PhaseNotReady Phase = "not-ready"
)

// Report is sent when anything in it changes, and as a heartbeat.
type Report struct {
	Phase Phase `json:"phase"`
	// Detail is the part of the phase under way, such as kubeadm's own phase.
	Detail string `json:"detail,omitempty"`
	// Error is the last failure, until the node gets past it.
	Error string `json:"error,omitempty"`
	// Problems are what the node finds wrong with itself, notices last.
	Problems []Problem `json:"problems,omitempty"`
	// Vitals are absent until the node has looked.
	Vitals *Vitals `json:"vitals,omitempty"`
	// Address is DesiredState.Machine.IP while the machine has it, else the one it has now.
	Address netip.Addr `json:"address"`
	// Time is the node's clock.
	Time time.Time `json:"time"`
	// BootID changes at each boot.
	BootID string `json:"bootID"`
	// Fence is the lease that the node is working under and wants renewed.
	Fence uint64 `json:"fence,omitempty"`
	// Attempt asks for a token. It rises with each try at joining and is zero
	// when the node needs none, which has its tokens deleted.
	Attempt uint64 `json:"attempt,omitempty"`
	// Serving is true on a control plane whose own API server is ready.
	Serving bool `json:"serving,omitempty"`
	// EtcdReady is true on a member of DesiredState.Etcd whose etcd is healthy.
	EtcdReady bool `json:"etcdReady,omitempty"`
	// Guarded is true once the machine has its firewall. An older image has none, and ignores changed SSH keys too.
	Guarded bool `json:"guarded,omitempty"`
	// Addons repeats DesiredState.Addons once that revision is applied.
	Addons string `json:"addons,omitempty"`
	// Certificates are the machine's, soonest to end first.
	Certificates []Certificate `json:"certificates,omitempty"`
	// Whereabouts is the digest of those that the node has on its disk.
	Whereabouts string `json:"whereabouts,omitempty"`
	// Booted is absent until the node has looked at its disk.
	Booted Booted `json:"booted,omitzero"`
	// Parts are those of the desired state whose settings the machine runs.
	Parts     Parts       `json:"parts,omitempty"`
	ApplyStep ApplyReport `json:"turn,omitzero"`
	// Level is the constant Level of the node's own Kiln.
	Level int `json:"level,omitempty"`
	// Etcd is absent unless the machine has a member.
	Etcd   EtcdMember   `json:"etcd,omitzero"`
	Defrag DefragReport `json:"defrag,omitzero"`

	Revocations RevocationReport `json:"revocations,omitzero"`
	// Source is where the report came from. The rendezvous sets it.
	Source netip.Addr `json:"-"`
	// Log answers DesiredState.WantLog, in 64 KiB at most.
	Log string `json:"log,omitempty"`
}
