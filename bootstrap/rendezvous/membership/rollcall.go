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

// CallRoll calls the nodes that have not been heard for a while. In a large cluster that while is longer for workers.
//
// A call ends the node's poll, and the next poll is the answer, so nodes of every release take part.
func (r *Roster) CallRoll(now time.Time, quiet time.Duration) {
	quiet = max(quiet, justNow)
	crowd := max(quiet, time.Duration(r.Len())*time.Second/callsPerSecond)
	for n := range r.All() {
		if unheard := now.Sub(n.Seen); unheard > crowd || n.Infra() && unheard > quiet {
			r.Call(now, n)
		}
	}
}

// Call asks n for a sign of life, unless it owes one already.
func (r *Roster) Call(now time.Time, n *Node) {
	if n.Polls {
		r.expect(now, n)
	}
}

func (r *Roster) expect(now time.Time, n *Node) {
	if n.Live() && n.Called.IsZero() {
		n.Called, r.called[n.Key] = now, n
		r.journal.Wake(n.Key)
	}
}

// Awaited notes who has missed a call, and reports whether one that was made by the given time may still be answered.
func (r *Roster) Awaited(now, by time.Time) (open bool) {
	for key, n := range r.called {
		switch {
		case n.Called.IsZero():
			delete(r.called, key)
		case now.Sub(n.Called) >= AnswerTime:
			n.Missed = true
			delete(r.called, key)
			r.journal.StatusChanged()
		case !n.Called.After(by):
			open = true
		}
	}
	return open
}
