package rendezvous

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
)

// badCertificate is the alert with which a client ends a handshake when the pin does not match.
const badCertificate = tls.AlertError(42)

// pinWatch finds the callers that have another pin. They leave before they send any request.
type pinWatch struct {
	refused func(source netip.Addr)
	// pinning holds the open connections of what may be Kiln's clients.
	pinning sync.Map
}

// hello passes over browsers and health checks, which may distrust the certificate too. Unlike Kiln, they also offer TLS 1.2.
func (w *pinWatch) hello(h *tls.ClientHelloInfo) {
	if slices.Equal(h.SupportedVersions, []uint16{tls.VersionTLS13}) {
		w.pinning.Store(h.Conn, true)
	}
}

func (w *pinWatch) connState(c net.Conn, state http.ConnState) {
	conn, ok := c.(*tls.Conn)
	if !ok || state != http.StateClosed {
		return
	}
	if _, pinning := w.pinning.LoadAndDelete(conn.NetConn()); !pinning {
		return
	}
	// Handshake repeats the outcome of the one that is over. The type of a received alert is not exported.
	alert, ok := errors.AsType[*net.OpError](conn.Handshake())
	if source, err := netip.ParseAddrPort(c.RemoteAddr().String()); ok && err == nil && alert.Err.Error() == badCertificate.Error() {
		w.refused(source.Addr().Unmap())
	}
}

// refusedBy need not tell the leader, since a client that fails tries every member.
func (s *server) refusedBy(source netip.Addr) {
	if s.limits.allow(s.Now(), "pin/log", otherPinsLogged) {
		s.Log.Warn("a machine of another CA is calling; kiln status says what to do", "source", source.String())
	}
	if l := s.currentLeadership().ledger; l != nil && s.limits.allow(s.Now(), "pin", otherPins) {
		_, _ = l.apply(func(state *formation.State, now time.Time) error { state.RefusedBy(now, source); return nil })
	}
}
