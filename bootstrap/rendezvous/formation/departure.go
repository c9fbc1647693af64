package formation

import (
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// departedRecord is followed by a slash and the machine's key, which is also revoked.
const departedRecord = "departed"

// departure is what a machine that has left is told, whenever it calls.
type departure struct {
	Name string `json:"name"`
	// Fate is CodeWipe or CodeHalt.
	Fate   protocol.Code `json:"fate"`
	Number uint64        `json:"number"`
	Wiped  bool          `json:"wiped,omitempty"`
}

var (
	errWipe = protocol.Errorf(protocol.CodeWipe, "an operator has removed this machine")
	errHeld = refusef("the cluster is being restored from a backup, which waits until this machine is off")
	errHalt = protocol.Errorf(protocol.CodeHalt, "the cluster was restored from a backup without this machine")
)

func (s *State) depart(n *node, fate protocol.Code) {
	d := &departure{Name: n.Name, Fate: fate, Number: s.cluster.Task, Wiped: n.Leaving != nil && n.Leaving.Wiped}
	s.remove(n)
	s.ban(n.Name, n.Key)
	s.departed[n.Key] = d
	s.put(departedRecord+"/"+n.Key, d)
	s.note("removed", n.Name, "key %s, wiped: %t", shortKey(n.Key), d.Wiped)
	if s.cluster.Wiped {
		s.dropTask(n.Name)
	}
}

// shutOut answers a revoked key.
func (s *State) shutOut(key string) error {
	switch d := s.departed[key]; {
	case d == nil:
		return errRevoked
	case d.Fate == protocol.CodeWipe:
		return errWipe
	case s.Restoring():
		// The restore may be a mistake, and this the cluster that should live.
		return errHeld
	}
	return errHalt
}

// Wiped takes the last word of a machine that was told to wipe itself.
func (s *State) Wiped(now time.Time, key string) error {
	defer s.advance(now)
	switch n, d := s.byKey[key], s.departed[key]; {
	case n != nil && s.cluster.Wiped:
		n.Leaving = &removal{Wiped: true}
		s.depart(n, protocol.CodeWipe)
	case n != nil && n.dismissed():
		n.Leaving.Wiped = true
		s.save(n)
		if n.at(protocol.RemovalWipe) {
			s.finishStep(n)
		}
	case d == nil || d.Fate != protocol.CodeWipe:
		return refusef("this machine was not told to wipe itself")
	case !d.Wiped:
		d.Wiped = true
		s.put(departedRecord+"/"+key, d)
		s.note("wiped", d.Name, "key %s came back after its removal", shortKey(key))
		s.sweepGhost(d.Name)
	}
	return nil
}

// sweepGhost deletes the Node that a returning machine's kubelet may have
// registered before the machine learnt of its removal.
func (s *State) sweepGhost(name string) {
	if s.byName[name] != nil || !s.Formed() || s.cluster.Wiped {
		return
	}
	c := &task{Number: s.nextNumber(), Admission: protocol.Admission{Name: name}, Revoked: true, Ghost: true}
	s.dropTask(name)
	s.enqueue(c)
	s.put(taskRecord+"/"+name, c)
	s.wake(s.doer)
}
