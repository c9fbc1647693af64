package admission

import (
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
)

// logoutRecord is followed by a login's id.
const logoutRecord = "logout/"

// Logouts holds the status page's logins that were ended early, until each would have ended anyway.
type Logouts struct {
	journal *journal.Journal
	until   map[string]time.Time
}

// End also forgets the logins whose time is up.
func (l *Logouts) End(now time.Time, id string, until time.Time) {
	for old, end := range l.until {
		if end.Before(now) {
			delete(l.until, old)
			l.journal.Put(logoutRecord+old, nil)
		}
	}
	l.until[id] = until
	l.journal.Put(logoutRecord+id, until)
}

// Check refuses a login that was ended.
func (l *Logouts) Check(id string) error {
	if _, ended := l.until[id]; ended {
		return protocol.Refusef("this login was logged out")
	}
	return nil
}
