package rendezvous

import (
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
		secrets.Keep(spec.Name())
		h.spec, h.hider = spec, secrets.Hider()
	}
	return h.hider
}

// hideComplaints covers the parts of a report that quote programs' logs, before they are stored or shown.
func (l *ledger) hideComplaints(r *protocol.Report) {
	texts := []*string{&r.Error, &r.Booted.Failure, &r.ApplyStep.Failure}
	for i := range r.Problems {
		texts = append(texts, &r.Problems[i].Message)
	}
	for _, text := range texts {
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
