package founding

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// memory is how long an answer counts. Behind a balancer, each round reaches only one machine.
const memory = 30 * time.Second

// Sightings are the last answer of each machine.
type Sightings struct {
	byAddress map[netip.Addr]sighting
	// round counts the calls of Add, and newest is the last that brought another machine.
	round, newest int
}

type sighting struct {
	protocol.Hello
	at    time.Time
	round int
}

// Add takes answers that were all asked for after those before had come.
func (s *Sightings) Add(now time.Time, answers ...protocol.Hello) {
	if s.round++; s.byAddress == nil {
		s.byAddress = map[netip.Addr]sighting{}
	}
	maps.DeleteFunc(s.byAddress, func(_ netip.Addr, old sighting) bool { return now.Sub(old.at) > memory })
	for _, h := range answers {
		if s.byAddress[h.Address].Key != h.Key {
			s.newest = s.round
			maps.DeleteFunc(s.byAddress, func(_ netip.Addr, old sighting) bool { return old.Key == h.Key })
		}
		s.byAddress[h.Address] = sighting{h, now, s.round}
	}
}

func (s *Sightings) all() (seen []protocol.Hello) {
	for _, address := range slices.SortedFunc(maps.Keys(s.byAddress), netip.Addr.Compare) {
		seen = append(seen, s.byAddress[address].Hello)
	}
	return seen
}

// together reports whether each has answered again since the last was first seen. Only then was there a
// moment at which all existed as they have said, and none had taken a founding with a machine that is since gone.
func (s *Sightings) together() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(s.byAddress)), func(x sighting) bool { return x.round <= s.newest })
}

// Joined reports whether any machine is part of a Kubernetes cluster.
func (s *Sightings) Joined() bool {
	return slices.ContainsFunc(s.all(), func(h protocol.Hello) bool { return h.Joined })
}

// Keyed reports whether any machine has the keys.
func (s *Sightings) Keyed() bool {
	return slices.ContainsFunc(s.all(), func(h protocol.Hello) bool { return h.Keyed })
}
