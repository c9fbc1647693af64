package membership

import "time"

const (
	// AnswerTime is how long a node has to answer a call.
	AnswerTime = 3 * time.Second
	// callsPerSecond bounds what any number of viewers can add to the heartbeats.
	callsPerSecond = 250
	// justNow is the shortest time between two calls to one node.
	justNow = 100 * time.Millisecond
	// lateBeat is how far a heartbeat may be overdue before the node is called unasked.
	lateBeat = 5 * time.Second
)

// Answers reports whether n is live, and has missed no call. It is for what people are shown: no decision waits on so short a time.
func (n *Node) Answers() bool { return n.Live() && !n.Missed }

// RollCall finds out which nodes are there at this moment. A call ends the node's
// poll, and the next poll is the answer, so nodes of every release take part.
type RollCall struct{ roster *Roster }

// RollCall returns the roster's.
func (r *Roster) RollCall() RollCall { return RollCall{r} }

// All calls the nodes that have been quiet for longer than that. In a large cluster, workers may be quiet for longer.
func (c RollCall) All(now time.Time, quiet time.Duration) {
	quiet = max(quiet, justNow)
	crowd := max(quiet, time.Duration(c.roster.Len())*time.Second/callsPerSecond)
	for n := range c.roster.All() {
		if unheard := now.Sub(n.Seen); n.Polls && (unheard > crowd || n.Infra() && unheard > quiet) {
			c.call(now, n)
		}
	}
}

// One calls the named node, if there is one.
func (c RollCall) One(now time.Time, name string) {
	if n := c.roster.Named(name); n != nil && n.Polls {
		c.call(now, n)
	}
}

// call asks n for a sign of life, unless it owes one already.
func (c RollCall) call(now time.Time, n *Node) {
	if n.Live() && n.Called.IsZero() {
		n.Called, c.roster.called[n.Key] = now, n
		c.roster.journal.Wake(n.Key)
	}
}

// Calls reports whether the holder of key owes an answer.
func (c RollCall) Calls(key string) bool {
	n := c.roster.WithKey(key)
	return n != nil && !n.Called.IsZero()
}

// Awaited notes who has missed a call, and reports whether one that was made by the given time may still be answered.
func (c RollCall) Awaited(now, by time.Time) (open bool) {
	for key, n := range c.roster.called {
		switch {
		case n.Called.IsZero():
			delete(c.roster.called, key)
		case now.Sub(n.Called) >= AnswerTime:
			n.Missed = true
			delete(c.roster.called, key)
			c.roster.journal.StatusChanged()
		case !n.Called.After(by):
			open = true
		}
	}
	return open
}
