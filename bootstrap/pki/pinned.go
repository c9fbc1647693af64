package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"slices"
)

// The groups of the certificates that the rendezvous' CA signs for clients.
const (
	GroupNodes     = "kiln:nodes"
	GroupOperators = "kiln:operators"
	GroupMembers   = "kiln:members"
)

// ErrPin means that a server is not the rendezvous that the pin names.
var ErrPin = errors.New("the server does not match the pin")

// WaitingName is in the certificate of a control plane that has yet to get the rendezvous' keys.
const WaitingName = "kiln-waiting"

// ErrWaiting means that the server says it is such a one.
var ErrWaiting = errors.New("that control plane has yet to get the rendezvous' keys, which kiln up gives to the first ones")

var pinForm = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// Pinned is a client's TLS configuration that accepts only a server certificate
// signed by the pinned CA. It ignores the clock, which a new machine has yet to
// set, and the host name, which NAT may change: that CA signs for no other server.
// In TLS 1.3 the client's own certificate, if any, is sent only after this check.
func Pinned(pin string, cert *tls.Certificate) (*tls.Config, error) {
	if !pinForm.MatchString(pin) {
		return nil, fmt.Errorf("the pin %q is not sha256: and 64 hex digits", pin)
	}
	config := &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true,
		VerifyConnection:   func(s tls.ConnectionState) error { return verifyPinned(pin, s.PeerCertificates) },
	}
	if cert != nil {
		config.Certificates = []tls.Certificate{*cert}
	}
	return config, nil
}

func verifyPinned(pin string, chain []*x509.Certificate) error {
	if len(chain) > 0 && chain[0].Subject.CommonName == WaitingName {
		return ErrWaiting
	}
	i := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return Pin(c) == pin })
	if i < 1 {
		return fmt.Errorf("%w %s: it belongs to another state folder, or is no rendezvous", ErrPin, pin)
	}
	leaf := chain[0]
	if leaf.CheckSignatureFrom(chain[i]) != nil || !slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageServerAuth) {
		return fmt.Errorf("%w %s: that CA did not sign its certificate for a server", ErrPin, pin)
	}
	return nil
}

// VerifyMember accepts only a client that has the key of the pinned CA, as a certificate of GroupMembers shows. Like Pinned, it ignores the clock.
func VerifyMember(pin string, chain []*x509.Certificate) error {
	if len(chain) != 2 || Pin(chain[1]) != pin || chain[0].CheckSignatureFrom(chain[1]) != nil ||
		!slices.Equal(chain[0].Subject.Organization, []string{GroupMembers}) {
		return fmt.Errorf("the caller does not hold the server's keys of the pin %s", pin)
	}
	return nil
}
