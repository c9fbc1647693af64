package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// writeHosting has a line for the members of a hosted rendezvous, and one for its backups.
func writeHosting(b *strings.Builder, h *protocol.HostingStatus, now time.Time) {
	if h == nil {
		return
	}
	var members []string
	for _, m := range h.Members {
		switch {
		case !m.Up:
			m.Name += " (down)"
		case m.Learner:
			m.Name += " (joining)"
		case m.Leader:
			m.Name += " (leader)"
		}
		members = append(members, m.Name)
	}
	if len(members) > 0 {
		fmt.Fprintf(b, "  rendezvous on %s\n", strings.Join(members, ", "))
	}
	backup := h.Backup
	if backup == nil {
		return
	}
	text := "no backup yet"
	if !backup.Last.IsZero() {
		text = fmt.Sprintf("last backup %s ago: %s", now.Sub(backup.Last).Round(time.Second), backup.Name)
	}
	if backup.Overdue {
		text += " (overdue)"
	}
	fmt.Fprintf(b, "  %s\n", text)
}
