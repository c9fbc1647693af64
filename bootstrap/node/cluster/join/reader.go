package join

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/pki"
)

// Reader is what RequestReader asks for, for a node that can sign it itself.
func Reader(node string, life time.Duration, groups ...string) pki.Leaf {
	return pki.Leaf{Name: ReaderPrefix + node, Group: readerGroup, More: groups, Client: true, Life: life}
}

// RequestReader asks, as the node's kubelet, for the certificate with which
// kiln-boot reads Nodes and the API's endpoints. It returns PEM.
func RequestReader(ctx context.Context, kubelet *kube.Client, node string, key crypto.Signer) ([]byte, error) {
	subject := pkix.Name{CommonName: ReaderPrefix + node, Organization: []string{readerGroup}}
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: subject}, key)
	if err != nil {
		return nil, err
	}
	made, err := kube.Create(ctx, kubelet, RequestsPath, Request{
		ObjectMeta: kube.ObjectMeta{GenerateName: "kiln-"},
		Spec: requestSpec{
			Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
			SignerName: clientSigner,
			Usages:     []string{"digital signature", "client auth"},
		},
	})
	if err != nil {
		return nil, fmt.Errorf("requesting kiln-boot's cluster certificate: %w", err)
	}

	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	var certificate []byte
	err = errors.New("no control plane approved and signed it")
	kube.Watch(ctx, kubelet, RequestsPath+"?fieldSelector=metadata.name%3D"+made.Name, func(requests []Request) {
		for _, r := range requests {
			if denial := r.Status.Conditions.Get("Denied"); denial.Type != "" {
				err = errors.New(denial.Message)
				cancel()
			} else if certificate = r.Status.Certificate; len(certificate) > 0 {
				cancel()
			}
		}
	}, nil)
	if len(certificate) == 0 {
		return nil, fmt.Errorf("certificate request %s: %w", made.Name, err)
	}
	return certificate, nil
}
