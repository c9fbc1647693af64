package pe

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
)

// authenticode is as much of a signature as checking it takes.
type authenticode struct {
	Type asn1.ObjectIdentifier
	Data struct {
		Version    int
		Algorithms asn1.RawValue
		Info       struct {
			Type    asn1.ObjectIdentifier
			Content struct{ Image, Digest asn1.RawValue } `asn1:"explicit,tag:0"`
		}
		Certificates []asn1.RawValue `asn1:"tag:0"`
		Signers      []struct {
			Version                                    int
			ID, DigestAlgorithm, Attributes, Algorithm asn1.RawValue
			Signature                                  []byte
		} `asn1:"set"`
	} `asn1:"explicit,tag:0"`
}

// messageDigest is the DER of PKCS #9's attribute of that name, up to its SHA-256 value.
const messageDigest = "\x30\x2f\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x09\x04\x31\x22\x04\x20"

// Signer returns the certificate whose key signed the file, or nil if it has no signature.
func (f File) Signer() (*x509.Certificate, error) {
	signature, digest := f.Signature()
	if signature == nil {
		return nil, nil
	}
	var a authenticode
	if _, err := asn1.Unmarshal(signature, &a); err != nil {
		return nil, fmt.Errorf("reading its signature: %w", err)
	}
	content := a.Data.Info.Content
	sum := sha256.Sum256(append(bytes.Clone(content.Image.FullBytes), content.Digest.FullBytes...))
	if len(a.Data.Signers) == 1 && bytes.HasSuffix(content.Digest.Bytes, append([]byte{asn1.TagOctetString, sha256.Size}, digest...)) {
		signer := a.Data.Signers[0]
		signed, _ := asn1.Marshal(asn1.RawValue{Tag: asn1.TagSet, IsCompound: true, Bytes: signer.Attributes.Bytes}) // Raw values always encode.
		for _, raw := range a.Data.Certificates {
			cert, err := x509.ParseCertificate(raw.FullBytes)
			if err == nil && bytes.Contains(signed, append([]byte(messageDigest), sum[:]...)) &&
				cert.CheckSignature(x509.SHA256WithRSA, signed, signer.Signature) == nil {
				return cert, nil
			}
		}
	}
	return nil, errors.New("its signature does not match its content")
}
