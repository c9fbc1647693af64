// Package hosting is the state machine's part for a rendezvous that runs on the control planes: which
// of them have a member, when a backup is due, and the move there and back.
package hosting

import (
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/manifests"
)

const (
	record = "hosting"
	// mostSeats survive the loss of one.
	mostSeats = 3
	// patience is several times the pause between a control plane's calls.
	patience = 15 * time.Second
)

type stored struct {
	// Seats are the store's members as they were last seen.
	Seats []protocol.Seat `json:"seats,omitempty"`
	// Moves counts how often the rendezvous has moved, and Moved means that this is the place that it has left.
	Moves int  `json:"moves,omitempty"`
	Moved bool `json:"moved,omitempty"`
	// URLs are the manifest's at the last move. Nodes keep them, so that no later mistake cuts them off.
	URLs   []string      `json:"urls,omitempty"`
	Backup storedBackups `json:"backup,omitzero"`
}

// Hosting is one cluster's.
type Hosting struct {
	journal     *journal.Journal
	roster      *membership.Roster
	revocations *admission.Revocations
	stored      stored
	backups     schedule
	// leader is the ID of the seat that runs this, and called is when each seat's member last called.
	leader uint64
	called map[uint64]time.Time
}

// Load takes no records for a new cluster.
func Load(j *journal.Journal, roster *membership.Roster, revocations *admission.Revocations, records map[string][]byte) (*Hosting, error) {
	h := &Hosting{journal: j, roster: roster, revocations: revocations, called: map[uint64]time.Time{}}
	return h, journal.Read(records, record, &h.stored)
}

// RunOn says that the rendezvous is hosted, and which seat leads.
func (h *Hosting) RunOn(seat uint64) {
	h.leader, h.roster.Hosted = seat, true
	h.markNodes()
}

func (h *Hosting) save() { h.journal.Put(record, &h.stored) }

func (h *Hosting) controlPlanes() []*membership.Node {
	return h.roster.InfraWhere(func(n *membership.Node) bool { return n.Plays(manifests.ControlPlane) })
}

func holds(n *membership.Node, s protocol.Seat) bool {
	return s.Key == n.Key || s.Key == "" && s.Address == n.Address
}

func (h *Hosting) holder(s protocol.Seat) *membership.Node {
	for _, n := range h.controlPlanes() {
		if holds(n, s) {
			return n
		}
	}
	return nil
}

// markNodes tells the rollouts, which neither restart one member while another is down, nor wipe a machine that has one.
func (h *Hosting) markNodes() {
	for _, n := range h.controlPlanes() {
		at := slices.IndexFunc(h.stored.Seats, func(s protocol.Seat) bool { return holds(n, s) })
		n.Seated = at >= 0
		n.SeatDown = n.Seated && h.called[h.stored.Seats[at].ID].IsZero()
	}
}

// Step is one change of the store's members. The zero Step changes nothing.
type Step struct {
	Remove, Promote uint64
	// Add makes the caller a learner.
	Add bool
}

// Next notes the store's members, and says how they should change now that n has called.
func (h *Hosting) Next(now time.Time, n *membership.Node, running uint64, seats []protocol.Seat) Step {
	if !slices.Equal(seats, h.stored.Seats) {
		h.stored.Seats = seats
		h.save()
		h.journal.WakeAll()
	}
	var own protocol.Seat
	voters := 0
	for _, s := range seats {
		if holds(n, s) {
			own = s
		}
		if !s.Learner {
			voters++
		}
	}
	if running != 0 && own.ID == running {
		if h.called[running].IsZero() {
			h.journal.StatusChanged()
		}
		h.called[running] = now
	}
	h.markNodes()

	for _, s := range seats {
		if (s.Learner || voters > 1) && h.obsolete(s, n, own, running) {
			return Step{Remove: s.ID}
		}
	}
	switch {
	case leaving(n):
	case len(seats) > mostSeats:
		return Step{Remove: own.ID}
	case own.ID == 0:
		return Step{Add: len(seats) < mostSeats}
	// A second vote makes the store depend on the machine, which Kubernetes' own etcd does only once it has joined.
	case own.Learner && (voters > 1 || n.Committed):
		return Step{Promote: own.ID}
	}
	return Step{}
}

// obsolete reports whether a seat must go, given that n has called, whose seat is own.
func (h *Hosting) obsolete(s protocol.Seat, n *membership.Node, own protocol.Seat, running uint64) bool {
	// wanted means that the seat is one too many, or that n could use it.
	wanted := len(h.stored.Seats) > mostSeats || own.ID == 0 && !leaving(n) && len(h.stored.Seats) == mostSeats
	switch holder := h.holder(s); {
	case holder == n && s.ID != running:
		return true // It has lost its data, and with that what it has promised in votes.
	case holder != nil:
		return leaving(holder) || wanted && holder.Silent
	}
	// A founding member that has yet to enrol keeps its seat while there is a place for it.
	return s.Address == n.Address || h.revocations.Check(s.Key) != nil || len(h.controlPlanes()) >= h.roster.Spec().Manifest.Count(manifests.ControlPlane)
}

func leaving(n *membership.Node) bool {
	return n.Leaving != nil && !n.RemovalAt(protocol.RemovalUncordon)
}

// Tick lets time pass. formed says that the cluster exists.
func (h *Hosting) Tick(now time.Time, formed bool) {
	if !h.roster.Hosted {
		return
	}
	for id, at := range h.called {
		if now.Sub(at) > patience {
			delete(h.called, id)
			h.journal.StatusChanged()
		}
	}
	h.markNodes()
	h.tickBackups(now, formed)
	if h.roster.Wiped() && membership.Guests(h.roster) == 0 {
		h.roster.WakeInfra()
	}
}

// Whereabouts are n's.
func (h *Hosting) Whereabouts(n *membership.Node) (w protocol.Whereabouts) {
	wanted := h.roster.Spec().Manifest.Rendezvous
	hosted := h.roster.Hosted || wanted.Hosted
	if !hosted && h.stored.Moves == 0 {
		return w
	}
	add := func(urls ...string) {
		for _, url := range urls {
			if !slices.Contains(w.URLs, url) {
				w.URLs = append(w.URLs, url)
			}
		}
	}
	for _, plane := range h.controlPlanes() {
		if hosted && (plane.Seated || plane.Committed) {
			add(protocol.HostURL(plane.Address))
		}
	}
	add(wanted.URLs...)
	add(h.stored.URLs...)
	w.Host, w.MovedOut = hosted && n.Plays(manifests.ControlPlane), !hosted
	w.NoAPI = w.Host && n.Committed && wanted.Hosted && h.roster.Spec().Manifest.Cluster.Endpoint.Mode == manifests.EndpointVIP && !slices.ContainsFunc(h.controlPlanes(), mayServe)
	return w
}

// mayServe holds on to what a control plane last said until it is silent, so that a new leader does not move the virtual IP.
func mayServe(n *membership.Node) bool { return n.Serving && !n.Silent }

// Status is nil unless the rendezvous is hosted.
func (h *Hosting) Status() *protocol.HostingStatus {
	if !h.roster.Hosted {
		return nil
	}
	status := &protocol.HostingStatus{Members: []protocol.MemberStatus{}, Backup: h.backupStatus()}
	for _, s := range h.stored.Seats {
		m := protocol.MemberStatus{Name: s.Address.String(), Leader: s.ID == h.leader, Learner: s.Learner, Up: !h.called[s.ID].IsZero()}
		if n := h.holder(s); n != nil {
			m.Name = n.Name
		}
		status.Members = append(status.Members, m)
	}
	slices.SortFunc(status.Members, func(a, b protocol.MemberStatus) int { return strings.Compare(a.Name, b.Name) })
	return status
}
