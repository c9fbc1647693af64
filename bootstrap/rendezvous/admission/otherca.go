package admission

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
)

const (
	// otherCALife is many times the longest pause between a node's calls.
	otherCALife = 2 * time.Minute
	// Anyone can end a handshake, so only so many are remembered.
	maxOtherCA = 256
)

// OtherCA remembers who has refused the rendezvous' certificate lately. It stores nothing.
type OtherCA struct {
	journal *journal.Journal
	last    map[netip.Addr]time.Time
}

// Note takes the source of a connection.
func (o *OtherCA) Note(now time.Time, source netip.Addr) {
	if _, known := o.last[source]; !known {
		if len(o.last) >= maxOtherCA {
			return
		}
		o.journal.StatusChanged()
	}
	o.last[source] = now
}

func (o *OtherCA) expire(now time.Time) {
	for source, last := range o.last {
		if now.Sub(last) > otherCALife {
			delete(o.last, source)
			o.journal.StatusChanged()
		}
	}
}

// Sources are those of their connections, which is all that is known of them.
func (o *OtherCA) Sources() []netip.Addr {
	return slices.SortedFunc(maps.Keys(o.last), netip.Addr.Compare)
}
