package membership

import (
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// A node remembers so many phases of its current boot. The first ones stay, so
// that a node that comes and goes for months still shows how it came up.
const (
	maxPhases   = 12
	firstPhases = 8
)

// pastPhase has short keys, since every node has several.
type pastPhase struct {
	Phase protocol.Phase `json:"p"`
	// Since is in Unix milliseconds.
	Since int64 `json:"t"`
	// Skipped counts the forgotten phases that came just before it.
	Skipped int `json:"s,omitempty"`
}

// endPhase adds no write, since a new phase has the record written anyway.
func (n *Node) endPhase(bootID string) {
	// Enrolment knows no boot id, and belongs to the boot that reports first.
	if n.BootID != "" && bootID != n.BootID {
		n.Past = nil
		n.Reboots++
		return
	}
	if n.continues() {
		return
	}
	n.Past = append(n.Past, pastPhase{Phase: n.ShownPhase(), Since: n.Since.UnixMilli()})
	if len(n.Past) > maxPhases {
		n.Past[firstPhases+1].Skipped += n.Past[firstPhases].Skipped + 1
		n.Past = slices.Delete(n.Past, firstPhases, firstPhases+1)
	}
}

// continues reports whether the last past phase is the current one, as when the first report repeats the enrolment's.
func (n *Node) continues() bool {
	return len(n.Past) > 0 && n.Past[len(n.Past)-1].Phase == n.ShownPhase()
}

// Timeline is a node's current boot, by the rendezvous' clock.
type Timeline struct {
	Reboots int `json:"reboots"`
	// Spans end with the one that lasts now.
	Spans []Span `json:"spans"`
}

// Span is one phase, which lasts until the next.
type Span struct {
	Phase protocol.Phase `json:"phase"`
	Since time.Time      `json:"since"`
	// Skipped counts the forgotten phases that came just before it.
	Skipped int `json:"skipped,omitempty"`
}

// Timeline returns the phases of n's current boot.
func (n *Node) Timeline() Timeline {
	t := Timeline{Reboots: n.Reboots}
	for _, p := range n.Past {
		t.Spans = append(t.Spans, Span{p.Phase, time.UnixMilli(p.Since).UTC(), p.Skipped})
	}
	if !n.continues() {
		t.Spans = append(t.Spans, Span{Phase: n.ShownPhase(), Since: n.Since})
	}
	return t
}
