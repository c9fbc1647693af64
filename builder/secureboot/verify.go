package secureboot

import (
	"crypto/x509"

	"github.com/kiln/kiln/builder/osimage/pe"
)

// SignedBy returns the certificate whose key signed a program, or nil if it has no
// signature. Whether to trust that certificate is the caller's matter.
func SignedBy(program []byte) (*x509.Certificate, error) {
	file, err := pe.Parse(program)
	if err != nil {
		return nil, err
	}
	return file.Signer()
}
