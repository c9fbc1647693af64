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

	kubeletPrefix = "system:node:"
	kubeletGroup  = "system:nodes"
	readerPrefix  = "kiln:node:"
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
}

// errNotOurs is for requests that others approve, such as a kubelet's renewal.
var errNotOurs = errors.New("not Kiln's to judge")

// readClaim finds which node a request is for, and checks that it came from that node.
func readClaim(spec requestSpec) (claim, error) {
	byToken := slices.Contains(spec.Groups, joinGroup)
	kubelet, byKubelet := strings.CutPrefix(spec.Username, kubeletPrefix)
	byKubelet = byKubelet && slices.Contains(spec.Groups, kubeletGroup)
	if !byToken && (!byKubelet || spec.SignerName != kubeletServingSigner && spec.SignerName != clientSigner) {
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
	c := claim{kubelet, spec.SignerName, spec.Usages, csr}
	if byToken {
		c.node = strings.TrimPrefix(csr.Subject.CommonName, kubeletPrefix)
		if spec.SignerName != kubeletClientSigner {
			return claim{}, errors.New("a token yields only a kubelet's client certificate")
		}
		if !slices.Contains(spec.Groups, nodeGroup(c.node)) {
			return claim{}, fmt.Errorf("the token was not minted for %q", c.node)
		}
	} else if c.signer == clientSigner && !strings.HasPrefix(csr.Subject.CommonName, readerPrefix) {
		return claim{}, errNotOurs
	}
	return c, nil
}

// check allows exactly the identity that the admission gives.
func (c claim) check(a protocol.Admission) error {
	user, group, use := kubeletPrefix+a.Name, kubeletGroup, "client auth"
	var names []string
	switch c.signer {
	case clientSigner:
		user, group = readerPrefix+a.Name, readerGroup
	case kubeletServingSigner:
		use, names = "server auth", []string{"DNS:" + a.Name, "IP:" + a.Address.String()}
	}
	if s := c.csr.Subject; s.CommonName != user || !slices.Equal(s.Organization, []string{group}) {
		return fmt.Errorf("it asks to be %q in %q, and may only be %q in %q", s.CommonName, s.Organization, user, group)
	}
	for _, name := range altNames(c.csr) {
		if !slices.Contains(names, name) {
			return fmt.Errorf("%s was not admitted with the name %q", a.Name, name)
		}
	}
	for _, usage := range c.usages {
		if !slices.Contains([]string{"digital signature", "key encipherment", use}, usage) {
			return fmt.Errorf("the usage %q is not allowed", usage)
		}
	}
	return nil
}

func altNames(csr *x509.CertificateRequest) []string {
	var names []string
	for _, n := range csr.DNSNames {
		names = append(names, "DNS:"+n)
	}
	for _, n := range csr.IPAddresses {
		names = append(names, "IP:"+n.String())
	}
	for _, n := range csr.EmailAddresses {
		names = append(names, "email:"+n)
	}
	for _, n := range csr.URIs {
		names = append(names, "URI:"+n.String())
	}
	return names
}
