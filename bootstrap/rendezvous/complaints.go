package rendezvous

import (
	"strings"
	"sync"

	"github.com/kiln/kiln/bootstrap/internal/redact"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
)

// specHider keeps the Hider of the manifest that is served, since any heartbeat may need it.
type specHider struct {
	mu    sync.Mutex
	spec  *membership.Spec
	hider redact.Hider
}

func (h *specHider) of(spec *membership.Spec) redact.Hider {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.spec != spec {
		var secrets redact.Secrets
		secrets.AddManifest(spec.Manifest)
		secrets.AddUserData(spec.Manifest)
		secrets.Keep(spec.Name())
		h.spec, h.hider = spec, secrets.Hider()
	}
	return h.hider
}

// hideComplaints covers the parts of a report that quote programs' logs, before they are stored or shown.
func (l *ledger) hideComplaints(r *protocol.Report) {
	for i, p := range r.Problems {
		// A unit keeps its name, though user-data has that too.
		rest := strings.TrimPrefix(p.Message, p.Subject+" ")
		r.Problems[i].Message = strings.TrimSuffix(p.Message, rest) + l.hider.of(l.spec()).Hide(rest)
	}
	for _, text := range []*string{&r.Error, &r.Booted.Failure, &r.ApplyStep.Failure} {
		if *text != "" {
			*text = l.hider.of(l.spec()).Hide(*text)
		}
	}
}

func (l *ledger) spec() *membership.Spec {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state.View().Spec()
}
