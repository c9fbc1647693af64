package protocol

// RouteReboot needs an operator's certificate.
const RouteReboot = "/v1/operator/reboot"

// RebootRequest starts, changes or looks at a reboot.
type RebootRequest struct {
	Name string `json:"name"`
	// BootID is a RebootPlan's, so that a request that is repeated ends no second boot.
	BootID string `json:"bootID,omitempty"`
	// Undrained is a RebootPlan's too. Without it, an API that has gone since then does not cost the drain.
	Undrained bool `json:"undrained,omitempty"`
	DryRun    bool `json:"dryRun,omitempty"`
	// Force deletes pods whatever their disruption budgets say, and lets a worker go undrained if the API takes no writes.
	Force bool `json:"force,omitempty"`
	// Now does without the drain and the gate.
	Now    bool `json:"now,omitempty"`
	Cancel bool `json:"cancel,omitempty"`
}

// RebootPlan says what a reboot has yet to do.
type RebootPlan struct {
	Name string `json:"name"`
	// BootID is that of the boot which it ends.
	BootID    string   `json:"bootID"`
	Undrained bool     `json:"undrained,omitempty"`
	Steps     []string `json:"steps"`
	Notes     []string `json:"notes,omitempty"`
	// Progress is set while the reboot is under way.
	Progress string `json:"progress,omitempty"`
	Done     bool   `json:"done"`
	// Unready says why a machine that has booted again is not ready.
	Unready string `json:"unready,omitempty"`
}

// Reboot has a machine restart, if it is still in that boot.
type Reboot struct {
	BootID string `json:"bootID"`
	// Ungated spares it asking the other control planes and etcd members.
	Ungated bool `json:"ungated,omitempty"`
}
