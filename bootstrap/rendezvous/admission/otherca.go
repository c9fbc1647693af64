package admission

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
)

const (
	// otherCALife is many times the longest pause between a node's calls.
	otherCALife = 2 * time.Minute
	// Anyone can end a handshake, so only so many are remembered.
	maxOtherCA   = 256
	namedOtherCA = 5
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

// Status is zero while nobody does.
func (o *OtherCA) Status() protocol.OtherCA {
	if len(o.last) == 0 {
		return protocol.OtherCA{}
	}
	sources := slices.SortedFunc(maps.Keys(o.last), netip.Addr.Compare)
	var named []string
	for _, source := range sources[:min(len(sources), namedOtherCA)] {
		named = append(named, source.String())
	}
	if len(sources) > namedOtherCA {
		named = append(named, "and more")
	}
	return protocol.OtherCA{Sources: sources, Advice: fmt.Sprintf("machines of another CA are calling, from %s, and refuse this rendezvous. "+
		"If its state folder was lost or replaced, stop kiln serve, move the new folder away, and put the old one back or run kiln restore --rendezvous-only. "+
		"Otherwise they have another cluster's user-data: render it again", strings.Join(named, ", "))}
}
