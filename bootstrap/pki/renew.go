package pki

import (
	"crypto/x509"
	"fmt"
	"time"
)

// Due reports whether a certificate that should last for life is to be renewed: in its
// last third, if it lasts much longer than that, or if a clock that was ahead dated it.
func Due(c *x509.Certificate, now time.Time, life time.Duration) bool {
	return c.NotAfter.Sub(now) < life/3 || Outlasts(c, life) || now.Before(c.NotBefore)
}

// Outlasts reports whether a certificate was signed for much longer than life.
func Outlasts(c *x509.Certificate, life time.Duration) bool { return Life(c) > life+backdate }

// Life is the Leaf.Life that a certificate was signed with.
func Life(c *x509.Certificate) time.Duration { return c.NotAfter.Sub(c.NotBefore) - backdate }

// Renew returns, as PEM, a certificate that says what old does, with new dates.
// The key stays, so one file changes and a power cut cannot part the two.
func (a *Authority) Renew(old *x509.Certificate, now time.Time, life time.Duration) (string, error) {
	ca := a.Certificate
	if err := old.CheckSignatureFrom(ca); err != nil {
		return "", fmt.Errorf("the CA %q did not sign the certificate of %q: %w", ca.Subject.CommonName, old.Subject.CommonName, err)
	}
	if now.Before(ca.NotBefore) || !now.Before(ca.NotAfter) {
		return "", fmt.Errorf("the CA %q is valid from %s to %s; check this machine's clock", ca.Subject.CommonName, ca.NotBefore.Format(time.DateOnly), ca.NotAfter.Format(time.DateOnly))
	}
	return a.sign(&x509.Certificate{
		RawSubject: old.RawSubject, Subject: old.Subject, DNSNames: old.DNSNames, IPAddresses: old.IPAddresses,
		KeyUsage: old.KeyUsage, ExtKeyUsage: old.ExtKeyUsage, BasicConstraintsValid: true,
		NotBefore: now.Add(-backdate), NotAfter: now.Add(min(life, ca.NotAfter.Sub(now))),
	}, old.PublicKey)
}

// Kubelet is the client certificate of a Node's kubelet.
func Kubelet(node string, life time.Duration, groups ...string) Leaf {
	return Leaf{Name: "system:node:" + node, Group: "system:nodes", More: groups, Client: true, Life: life}
}
