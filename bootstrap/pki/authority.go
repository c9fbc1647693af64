package pki

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/netip"
	"time"
)

// backdate lets a machine whose clock is behind accept a new certificate.
const backdate = time.Hour

// Pair is a certificate and its key, as PEM.
type Pair struct {
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

// TLS parses the pair.
func (p Pair) TLS() (*tls.Certificate, error) {
	key, err := ParseKey(p.Key)
	if err != nil {
		return nil, err
	}
	return KeyPair(p.Certificate, key)
}

// Authority is a CA that can sign.
type Authority struct {
	Certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewAuthority makes a self-signed CA.
func NewAuthority(name string, now time.Time, life time.Duration) (Pair, error) {
	return newPair(func(key *ecdsa.PrivateKey) (string, error) {
		template := &x509.Certificate{
			Subject:               pkix.Name{CommonName: name},
			NotBefore:             now.Add(-backdate),
			NotAfter:              now.Add(life),
			KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
			BasicConstraintsValid: true,
			IsCA:                  true,
		}
		return (&Authority{template, key}).sign(template, &key.PublicKey)
	})
}

// ParseAuthority reads what NewAuthority made.
func ParseAuthority(p Pair) (*Authority, error) {
	key, err := ParseKey(p.Key)
	if err != nil {
		return nil, err
	}
	pair, err := KeyPair(p.Certificate, key)
	if err != nil {
		return nil, err
	}
	return &Authority{pair.Leaf, key}, nil
}

// Leaf is what a certificate says.
type Leaf struct {
	Name  string
	Group string
	// More are further groups.
	More []string
	// Hosts are DNS names and addresses.
	Hosts          []string
	Server, Client bool
	// Life is cut short at the CA's own end. Zero means until then.
	Life time.Duration
	// Backdate, if set, replaces the usual hour.
	Backdate time.Duration
}

// Sign returns a PEM certificate for key.
func (a *Authority) Sign(key *ecdsa.PublicKey, leaf Leaf, now time.Time) (string, error) {
	end := a.Certificate.NotAfter
	if !now.Before(end) {
		return "", fmt.Errorf("the CA %q ended on %s; check this machine's clock", a.Certificate.Subject.CommonName, end.Format(time.DateOnly))
	}
	if leaf.Life != 0 && now.Add(leaf.Life).Before(end) {
		end = now.Add(leaf.Life)
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: leaf.Name, Organization: leaf.More},
		NotBefore:             now.Add(-cmp.Or(leaf.Backdate, backdate)),
		NotAfter:              end,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
	if leaf.Group != "" {
		template.Subject.Organization = append([]string{leaf.Group}, leaf.More...)
	}
	if leaf.Server {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if leaf.Client {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	if template.ExtKeyUsage == nil {
		// With no usage named, a certificate is good for all.
		return "", fmt.Errorf("the certificate for %q is for neither a server nor a client", leaf.Name)
	}
	for _, host := range leaf.Hosts {
		if addr, err := netip.ParseAddr(host); err == nil {
			template.IPAddresses = append(template.IPAddresses, addr.AsSlice())
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.sign(template, key)
}

// Issue makes a key and signs it.
func (a *Authority) Issue(leaf Leaf, now time.Time) (Pair, error) {
	return newPair(func(key *ecdsa.PrivateKey) (string, error) { return a.Sign(&key.PublicKey, leaf, now) })
}

func (a *Authority) sign(template *x509.Certificate, key crypto.PublicKey) (string, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, a.Certificate, key, a.key)
	if err != nil {
		return "", fmt.Errorf("signing a certificate for %q: %w", template.Subject.CommonName, err)
	}
	return encode("CERTIFICATE", der), nil
}

func newPair(certify func(*ecdsa.PrivateKey) (string, error)) (p Pair, err error) {
	key, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	if p.Certificate, err = certify(key); err != nil {
		return Pair{}, err
	}
	p.Key, err = EncodeKey(key)
	return p, err
}
