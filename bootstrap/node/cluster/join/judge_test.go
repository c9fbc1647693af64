package join

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
)

func request(t testing.TB, user string, groups []string, altNames ...string) []byte {
	template := x509.CertificateRequest{Subject: pkix.Name{CommonName: user, Organization: groups}}
	for _, name := range altNames {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, &template, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	if err != nil {
		t.Fatal(err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
}

func verdict(spec requestSpec) string {
	c, err := readClaim(spec, protocol.Revocations{})
	if err == nil {
		err = c.check(protocol.Admission{Name: c.node, Address: netip.MustParseAddr("192.0.2.5")}, newHosts(protocol.DesiredState{}))
	}
	if err != nil {
		return err.Error()
	}
	return "approved for " + c.node
}

func byToken(signer string, csr []byte) requestSpec {
	return requestSpec{csr, signer, []string{"digital signature", "client auth"}, "system:bootstrap:abcdef", []string{joinGroup, nodeGroup("w1.lab")}}
}

func TestOnlyTheAdmittedIdentityIsApproved(t *testing.T) {
	kubelets, readers := []string{kubeletGroup}, []string{readerGroup}
	byKubelet := func(signer, usage string, csr []byte) requestSpec {
		return requestSpec{csr, signer, []string{"digital signature", usage}, "system:node:w1.lab", kubelets}
	}
	serving := func(user string, names ...string) requestSpec {
		return byKubelet(kubeletServingSigner, "server auth", request(t, user, kubelets, names...))
	}
	reader := func(user string, groups ...string) requestSpec {
		return byKubelet(clientSigner, "client auth", request(t, user, groups))
	}
	for name, c := range map[string]struct {
		spec requestSpec
		want string
	}{
		"token":                     {byToken(kubeletClientSigner, request(t, "system:node:w1.lab", kubelets)), "approved for w1.lab"},
		"token, another node":       {byToken(kubeletClientSigner, request(t, "system:node:cp1", kubelets)), `not minted for "cp1"`},
		"token, bare name":          {byToken(kubeletClientSigner, request(t, "w1.lab", kubelets)), "may only be"},
		"token, another group":      {byToken(kubeletClientSigner, request(t, "system:node:w1.lab", []string{kubeletGroup, "system:masters"})), "may only be"},
		"token, another signer":     {byToken(clientSigner, request(t, "system:node:w1.lab", kubelets)), "only a kubelet's client certificate"},
		"token, with a DNS name":    {byToken(kubeletClientSigner, request(t, "system:node:w1.lab", kubelets, "w1.lab")), "not admitted with"},
		"serving":                   {serving("system:node:w1.lab", "w1.lab", "192.0.2.5"), "approved for w1.lab"},
		"serving, another address":  {serving("system:node:w1.lab", "w1.lab", "192.0.2.6"), `"192.0.2.6"`},
		"serving, the API's name":   {serving("system:node:w1.lab", "kubernetes"), "the API server goes by"},
		"serving, another node":     {serving("system:node:cp1", "w1.lab"), "may only be"},
		"reader":                    {reader("kiln:node:w1.lab", readers...), "approved for w1.lab"},
		"reader, another node":      {reader("kiln:node:cp1", readers...), "may only be"},
		"reader, an admins' group":  {reader("kiln:node:w1.lab", "kubeadm:cluster-admins"), "may only be"},
		"reader, for serving":       {byKubelet(clientSigner, "server auth", request(t, "kiln:node:w1.lab", readers)), "usage"},
		"another client of a node":  {reader("admin", readers...), errNotOurs.Error()},
		"a kubelet's renewal":       {byKubelet(kubeletClientSigner, "client auth", request(t, "system:node:w1.lab", kubelets)), errNotOurs.Error()},
		"a user named like a node":  {requestSpec{request(t, "kiln:node:w1.lab", readers), clientSigner, nil, "system:node:w1.lab", nil}, errNotOurs.Error()},
		"a request that is not PEM": {byToken(kubeletClientSigner, []byte("x")), "not PEM"},
	} {
		if got := verdict(c.spec); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func FuzzTokenYieldsOnlyItsNode(f *testing.F) {
	f.Add(request(f, "system:node:w1.lab", []string{kubeletGroup}))
	f.Add(request(f, "system:node:cp1", []string{kubeletGroup}))
	f.Fuzz(func(t *testing.T, csr []byte) {
		if got := verdict(byToken(kubeletClientSigner, csr)); strings.HasPrefix(got, "approved") && got != "approved for w1.lab" {
			t.Fatal(got)
		}
	})
}

func TestTokensAndGroupsHaveKubernetesForm(t *testing.T) {
	if token := NewToken(); !regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`).MatchString(token) || token == NewToken() {
		t.Errorf("token %q", token)
	}
	if group := nodeGroup(strings.Repeat("a.", 126)); !regexp.MustCompile(`^system:bootstrappers:[a-z0-9:-]{0,255}[a-z0-9]$`).MatchString(group) {
		t.Errorf("group %q", group)
	}
}
