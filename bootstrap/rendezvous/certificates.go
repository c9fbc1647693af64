package rendezvous

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
)

// authorities lists the CAs. The rendezvous' own certificates are made at each
// start, and end with the first two.
func (s *services) authorities(v *vault) (all []protocol.Certificate) {
	for _, ca := range []struct {
		name string
		pair pki.Pair
	}{
		{"rendezvous", s.keys.CA}, {"rendezvous-store", s.keys.PeerCA},
		{"kubernetes-ca", v.Kubernetes}, {"etcd-ca", v.Etcd}, {"front-proxy-ca", v.FrontProxy},
	} {
		if c, err := pki.ParseCertificate(ca.pair.Certificate); err == nil {
			all = append(all, protocol.Certificate{Name: ca.name, Expires: c.NotAfter})
		}
	}
	return all
}

// certificates are those of no node: the caller's own, and the CAs.
func (c operatorCall) certificates() []protocol.Certificate {
	if c.certificate == nil { // The status page's caller has none.
		return c.authorities(c.ledger.vault)
	}
	return slices.Insert(c.authorities(c.ledger.vault), 0, protocol.Certificate{Name: "operator " + c.name, Expires: c.certificate.NotAfter})
}

// renew keeps the key and the length of life, and is refused to an operator who was revoked.
func (c operatorCall) renew(protocol.Empty) (r protocol.Renewal, err error) {
	if c.certificate == nil {
		return r, protocol.Invalidf("the caller has no certificate to renew")
	}
	if err := c.checkCaller(); err != nil {
		return r, err
	}
	life := pki.Life(c.certificate)
	if r.Certificate, err = c.ca.Renew(c.certificate, c.Now(), life); err == nil {
		c.record("renewed", "", "for %s", life)
	}
	return r, err
}

func (c nodeCall) signKubelet(csr string, may formation.Entitlement) (string, error) {
	if !may.Kubelet {
		return "", protocol.Refusef("%s is no Node of the cluster", may.Name)
	}
	public, _, err := parseCSR(csr)
	if err != nil {
		return "", err
	}
	c.record("kubelet-certificate", may.Name, "for %s", may.Life)
	return c.ledger.vault.kubernetes.Sign(public, pki.Kubelet(may.Name, may.Life, protocol.SerialGroups(may.Serial)...), c.Now())
}

func tidyCertificates(all []protocol.Certificate) []protocol.Certificate {
	all = all[:min(len(all), protocol.MaxCertificates)]
	for i := range all {
		all[i].Name = line(all[i].Name, maxPhase)
		if sum, err := hex.DecodeString(all[i].ID); err != nil || len(sum) != sha256.Size {
			all[i].ID = ""
		}
	}
	return all
}

func parseCSR(text string) (key *ecdsa.PublicKey, fingerprint string, err error) {
	if key, fingerprint, err = pki.ParseCSR(text); err != nil {
		err = protocol.Invalidf("reading the certificate request: %v", err)
	}
	return key, fingerprint, err
}
