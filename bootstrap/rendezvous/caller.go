package rendezvous

import (
	"crypto/x509"
	"encoding/base64"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// caller is who a request is from. Only source is known of one who enrols.
type caller struct {
	source           netip.Addr
	group, name, key string
	certificate      *x509.Certificate
	// passed means that another member passed the request on.
	passed bool
}

// identify checks that the caller has a certificate of the group.
func (s *services) identify(request *http.Request, group string) (caller, error) {
	var who caller
	if from, err := netip.ParseAddrPort(request.RemoteAddr); err == nil {
		who.source = from.Addr().Unmap().WithZone("")
	}
	var cert *x509.Certificate
	if request.TLS != nil && len(request.TLS.PeerCertificates) > 0 {
		cert = request.TLS.PeerCertificates[0]
	}
	now := s.Now()
	if s.certifies(cert, pki.GroupMembers, now) {
		// A header that does not parse leaves no source or no certificate, which opens less.
		who.passed = true
		who.source, _ = netip.ParseAddr(request.Header.Get(sourceHeader))
		der, _ := base64.StdEncoding.DecodeString(request.Header.Get(certificateHeader))
		cert, _ = x509.ParseCertificate(der)
	}
	switch {
	case group == anyone:
		return who, nil
	case s.certifies(cert, group, now):
		who.group, who.name, who.key, who.certificate = group, cert.Subject.CommonName, pki.Fingerprint(cert), cert
		return who, nil
	case group == pki.GroupNodes:
		return who, protocol.Errorf(protocol.CodeEnrolAgain, "this takes a node's certificate, and the caller's is missing, expired or of another kind")
	}
	return who, protocol.Refusef("this takes an operator's certificate, and the caller's is missing, expired or of another kind; kiln state export --as operator makes one")
}

// certifies does not look at NotBefore: only a holder of the CA's key chose it,
// by a clock that may be ahead of this one.
func (s *services) certifies(cert *x509.Certificate, group string, now time.Time) bool {
	return cert != nil && slices.Equal(cert.Subject.Organization, []string{group}) && now.Before(cert.NotAfter) &&
		slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth) && cert.CheckSignatureFrom(s.ca.Certificate) == nil
}

func (s *services) noteStranger(who caller, path string, why error) {
	if s.limits.allow(s.Now(), "strangers", strangers) {
		s.audit.record(auditEntry{Event: "denied", Source: who.source, Detail: path + ": " + why.Error()})
	}
}
