package pki

import (
	"crypto/x509"
	"errors"
	"testing"
	"time"

	"github.com/kiln/kiln/test/must"
)

func TestPinning(t *testing.T) {
	// Nothing here is valid by this machine's clock.
	future := time.Now().AddDate(20, 0, 0)
	authority := func() *Authority {
		return must.Get(ParseAuthority(must.Get(NewAuthority("same name", future, time.Hour))))
	}
	ours, theirs := authority(), authority()
	leaf := func(ca *Authority, l Leaf) *x509.Certificate {
		return must.Get(must.Get(ca.Issue(l, future)).TLS()).Leaf
	}
	server, pin := leaf(ours, Leaf{Server: true}), Pin(ours.Certificate)
	if err := verifyPinned(pin, []*x509.Certificate{server, ours.Certificate}); err != nil {
		t.Fatal(err)
	}
	for name, chain := range map[string][]*x509.Certificate{
		"nothing":                   nil,
		"the CA alone":              {ours.Certificate},
		"the CA twice":              {ours.Certificate, ours.Certificate},
		"another CA":                {leaf(theirs, Leaf{Server: true}), theirs.Certificate},
		"our CA sent along":         {leaf(theirs, Leaf{Server: true}), ours.Certificate},
		"our server's sent along":   {leaf(theirs, Leaf{Server: true}), server, ours.Certificate},
		"a node posing as a server": {leaf(ours, Leaf{Client: true}), ours.Certificate},
	} {
		if err := verifyPinned(pin, chain); !errors.Is(err, ErrPin) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestALeafEndsWithItsCA(t *testing.T) {
	now := time.Now()
	ca := must.Get(ParseAuthority(must.Get(NewAuthority("ca", now, time.Hour))))
	if got := must.Get(must.Get(ca.Issue(Leaf{Client: true, Life: 2 * time.Hour}, now)).TLS()).Leaf.NotAfter; !got.Equal(ca.Certificate.NotAfter) {
		t.Errorf("it ends at %s", got)
	}
	if _, err := ca.Issue(Leaf{Client: true}, now.Add(2*time.Hour)); err == nil {
		t.Error("a CA signed after its end")
	}
	if _, err := ca.Issue(Leaf{}, now); err == nil {
		t.Error("it signed a certificate that is good for everything")
	}
}

func TestACSRMustProveItsKey(t *testing.T) {
	der := must.Get(decode("CERTIFICATE REQUEST", must.Get(NewCSR(must.Get(NewKey())))))
	der[len(der)-1] ^= 1
	if _, _, err := ParseCSR(encode("CERTIFICATE REQUEST", der)); err == nil {
		t.Fatal("a wrong signature passed")
	}
}

func FuzzParseCSR(f *testing.F) {
	ca := must.Get(ParseAuthority(must.Get(NewAuthority("ca", time.Now(), time.Hour))))
	f.Add(must.Get(decode("CERTIFICATE REQUEST", must.Get(NewCSR(must.Get(NewKey()))))))
	f.Add(ca.Certificate.Raw)
	f.Fuzz(func(t *testing.T, der []byte) {
		key, fingerprint, err := ParseCSR(encode("CERTIFICATE REQUEST", der))
		if err != nil {
			return
		}
		// The rendezvous finds a node by this.
		if got := Fingerprint(must.Get(ParseCertificate(must.Get(ca.Sign(key, Leaf{Client: true}, time.Now()))))); got != fingerprint {
			t.Fatalf("the request is %s, and its certificate %s", fingerprint, got)
		}
	})
}

func FuzzServerCertificate(f *testing.F) {
	ca := must.Get(ParseAuthority(must.Get(NewAuthority("ca", time.Now(), time.Hour))))
	server := must.Get(must.Get(ca.Issue(Leaf{Server: true}, time.Now())).TLS()).Leaf
	f.Add(server.Raw)
	f.Fuzz(func(t *testing.T, der []byte) {
		leaf, err := x509.ParseCertificate(der)
		if err == nil && verifyPinned(Pin(ca.Certificate), []*x509.Certificate{leaf, ca.Certificate}) == nil && Fingerprint(leaf) != Fingerprint(server) {
			t.Fatal("another key passed the pin")
		}
	})
}
