package hosting

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
)

// ErrMoved has a caller go on to its next URL.
var ErrMoved = protocol.Errorf(protocol.CodeRetry, "the rendezvous has moved away from here; if kiln up was interrupted, run it again")

// Moved reports whether this is a place that the rendezvous has left. That is final.
func (h *Hosting) Moved() bool { return h.stored.Moved }

// Move gives this place up, once every node knows the next. formed says that the cluster exists.
func (h *Hosting) Move(r protocol.MoveRequest, formed bool) protocol.Move {
	wanted := h.roster.Spec().Manifest.Rendezvous
	m := protocol.Move{Hosted: h.roster.Hosted, Wanted: wanted.Hosted}
	if m.Hosted == m.Wanted {
		return m
	}
	for _, n := range h.controlPlanes() {
		m.Planes = append(m.Planes, n.Key)
	}
	number := h.stored.Moves
	if !h.stored.Moved {
		if m.Waiting = h.unready(formed); m.Waiting != "" {
			return m
		}
		number++
	}
	if !h.stored.Moved && !r.DryRun {
		h.stored.Moves, h.stored.Moved, h.stored.URLs = number, true, wanted.URLs
		h.save()
		h.journal.WakeAll()
		h.journal.Note("moving", "", "hosted: %t", m.Wanted)
	}
	m.ID = fmt.Sprint("move-", number)
	return m
}

func (h *Hosting) unready(formed bool) string {
	if !formed {
		return "waiting for the cluster to form"
	}
	if rv := h.roster.Spec().Manifest.Rendezvous; len(rv.URLs) == 0 {
		return "rendezvous.urls is empty; list the new place there, and run kiln apply"
	}
	var names []string
	for _, n := range h.roster.Select(func(n *membership.Node) bool { return n.Whereabouts != h.Whereabouts(n).Digest() }) {
		names = append(names, n.Name)
	}
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("waiting for %d machines to learn the new place, such as %s: one that is off must be started or removed, and one of an earlier Kiln upgraded",
		len(names), strings.Join(names[:min(len(names), 5)], ", "))
}

// Arrive makes the records of a rendezvous that has Moved fit for its new place.
func Arrive(records map[string][]byte) (err error) {
	var s stored
	if err := journal.Require(records, record, &s); err != nil {
		return err
	}
	s.Moved, s.Seats = false, nil
	records[record], err = json.Marshal(s)
	return err
}
