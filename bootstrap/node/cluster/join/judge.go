package join

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// RequestsPath is the collection of certificate requests.
const RequestsPath = "/apis/certificates.k8s.io/v1/certificatesigningrequests"

const (
	kubeletClientSigner  = "kubernetes.io/kube-apiserver-client-kubelet"
	kubeletServingSigner = "kubernetes.io/kubelet-serving"
	clientSigner         = "kubernetes.io/kube-apiserver-client"

	kubeletGroup = "system:nodes"
)

// With a node's name, these are the users of its kubelet and its kiln-boot.
const (
	KubeletPrefix = "system:node:"
	ReaderPrefix  = "kiln:node:"
)

// Request is a CertificateSigningRequest.
type Request struct {
	kube.TypeMeta
	kube.ObjectMeta `json:"metadata"`
	Spec            requestSpec   `json:"spec"`
	Status          requestStatus `json:"status,omitzero"`
}

type requestSpec struct {
	Request    []byte   `json:"request"`
	SignerName string   `json:"signerName"`
	Usages     []string `json:"usages"`
	// The API server fills in these two.
	Username string   `json:"username,omitempty"`
	Groups   []string `json:"groups,omitempty"`
}

type requestStatus struct {
	Conditions  kube.Conditions `json:"conditions,omitempty"`
	Certificate []byte          `json:"certificate,omitempty"`
}

// claim is a request that is Kiln's to judge, with the node that it is for.
type claim struct {
	node   string
	signer string
	usages []string
	csr    *x509.CertificateRequest
	// serial is what the certificate must carry, if its name was once revoked.
	serial uint64
}

// errNotOurs is for requests that others approve, such as the renewal of a kubelet that needs no serial.
var errNotOurs = errors.New("not Kiln's to judge")

// readClaim finds which node a request is for, and checks that it came from that node.
func readClaim(spec requestSpec, revoked protocol.Revocations) (claim, error) {
	byToken := slices.Contains(spec.Groups, joinGroup)
	kubelet, byKubelet := strings.CutPrefix(spec.Username, KubeletPrefix)
	byKubelet = byKubelet && slices.Contains(spec.Groups, kubeletGroup)
	renews := spec.SignerName == kubeletClientSigner && revoked.Find(protocol.RevokedNode, kubelet).Serial != 0
	if !byToken && (!byKubelet || !renews && spec.SignerName != kubeletServingSigner && spec.SignerName != clientSigner) {
		return claim{}, errNotOurs
	}
	block, _ := pem.Decode(spec.Request)
	if block == nil {
		return claim{}, errors.New("the request is not PEM")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return claim{}, err
	}
	c := claim{kubelet, spec.SignerName, spec.Usages, csr, 0}
	if byToken {
		c.node = strings.TrimPrefix(csr.Subject.CommonName, KubeletPrefix)
		if spec.SignerName != kubeletClientSigner {
			return claim{}, errors.New("a token yields only a kubelet's client certificate")
		}
		if !slices.Contains(spec.Groups, nodeGroup(c.node)) {
			return claim{}, fmt.Errorf("the token was not minted for %q", c.node)
		}
	} else if c.signer == clientSigner && !strings.HasPrefix(csr.Subject.CommonName, ReaderPrefix) {
		return claim{}, errNotOurs
	}
	// A request outlives the revocation of the machine that made it, and its name may be another's by now.
	switch r, has := revoked.Find(protocol.RevokedNode, c.node), protocol.SerialOf(spec.Groups); {
	case has < r.Serial && !revoked.Spares(r):
		return claim{}, fmt.Errorf("it comes from a machine that was revoked as %s", c.node)
	case has >= r.Serial && r.Serial != 0 && c.signer != kubeletServingSigner:
		c.serial = has
	}
	return c, nil
}

// check allows exactly the identity that the admission gives.
func (c claim) check(a protocol.Admission, h *hosts) error {
	user, group, use := KubeletPrefix+a.Name, kubeletGroup, "client auth"
	switch c.signer {
	case clientSigner:
		user, group = ReaderPrefix+a.Name, readerGroup
	case kubeletServingSigner:
		use = "server auth"
	}
	if s := c.csr.Subject; s.CommonName != user || !slices.Equal(s.Organization, []string{group}) {
		return fmt.Errorf("it asks to be %q in %q, and may only be %q in %q", s.CommonName, s.Organization, user, group)
	}
	names := slices.Clone(c.csr.DNSNames)
	for _, address := range c.csr.IPAddresses {
		names = append(names, address.String())
	}
	if len(c.csr.EmailAddresses)+len(c.csr.URIs) > 0 || len(names) > 0 && c.signer != kubeletServingSigner {
		return fmt.Errorf("%s was not admitted with such further names", a.Name)
	}
	for _, usage := range c.usages {
		if !slices.Contains([]string{"digital signature", "key encipherment", use}, usage) {
			return fmt.Errorf("the usage %q is not allowed", usage)
		}
	}
	return h.check(a, names)
}
