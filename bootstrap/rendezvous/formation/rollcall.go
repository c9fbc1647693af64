package formation

import (
	"time"

	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
)

// RollCall finds out which nodes are there at this moment. It changes only what people are shown.
type RollCall struct{ roster *membership.Roster }

// RollCall returns the cluster's.
func (s *State) RollCall() RollCall { return RollCall{s.roster} }

// All calls the nodes that have been quiet for longer than that.
func (r RollCall) All(now time.Time, quiet time.Duration) { r.roster.CallRoll(now, quiet) }

// One calls the named node, if there is one.
func (r RollCall) One(now time.Time, name string) {
	if n := r.roster.Named(name); n != nil {
		r.roster.Call(now, n)
	}
}

// Awaited reports whether a call that was made by the given time may still be answered.
func (r RollCall) Awaited(now, by time.Time) bool { return r.roster.Awaited(now, by) }

// Calls reports whether the holder of key owes an answer.
func (r RollCall) Calls(key string) bool {
	n := r.roster.WithKey(key)
	return n != nil && !n.Called.IsZero()
}
