// Package secureboot makes Secure Boot keys and signs UEFI programs with them.
package secureboot

import (
	"cmp"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/kiln/kiln/builder/osimage/pe"
	"github.com/kiln/kiln/manifests"
)

// Signer signs with a db key.
type Signer struct {
	db        pair
	enrolment map[string][]byte
	// signatures, if not nil, are those made so far, or all that a Signer without a key has.
	signatures map[string][]byte
}

// Load reads db.key and db.crt from a folder, and the enrolment files if it has them.
func Load(folder fs.FS) (*Signer, error) {
	key, keyErr := fs.ReadFile(folder, "db.key")
	cert, certErr := fs.ReadFile(folder, "db.crt")
	if err := cmp.Or(keyErr, certErr); err != nil {
		return nil, manifests.Inputf("%w; kiln secureboot keys makes a folder of keys", err)
	}
	loaded, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, manifests.Inputf("db.key and db.crt must be an unencrypted PEM key and its certificate: %w", err)
	}
	private, ok := loaded.PrivateKey.(*rsa.PrivateKey)
	if !ok || private.N.BitLen() < keyBits {
		return nil, manifests.Inputf("db.key must be an RSA key of at least %d bits, which is what firmware takes", keyBits)
	}
	s := &Signer{db: pair{private, loaded.Leaf}, enrolment: map[string][]byte{}}
	var missing []string
	for _, v := range variables {
		name := v.name + ".auth"
		data, err := fs.ReadFile(folder, name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			missing = append(missing, name)
		case err != nil:
			return nil, manifests.Inputf("%w", err)
		default:
			s.enrolment[name] = data
		}
	}
	if len(missing) > 0 && len(s.enrolment) > 0 {
		return nil, manifests.Inputf("%s is missing; enrolment takes PK.auth, KEK.auth and db.auth, so give all or none", missing[0])
	}
	// A machine that enrolled those would refuse the very image that brought them.
	if len(missing) == 0 && !trusts(s.enrolment["db.auth"], loaded.Leaf) {
		return nil, manifests.Inputf("db.auth does not enrol db.crt or its issuer; take both from the same set of keys")
	}
	return s, nil
}

// Enrolment returns PK.auth, KEK.auth and db.auth by name, or nothing.
func (s *Signer) Enrolment() map[string][]byte { return maps.Clone(s.enrolment) }

// Certificate is the one that firmware must trust.
func (s *Signer) Certificate() *x509.Certificate { return s.db.cert }

// Public is all of the keys that reaches an image. A nil Signer has none.
func (s *Signer) Public() map[string][]byte {
	if s == nil {
		return nil
	}
	public := s.Enrolment()
	public["certificate"] = s.Certificate().Raw
	return public
}

var (
	oidIndirectData  = marshal(asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 311, 2, 1, 4})
	oidPEImage       = marshal(asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 311, 2, 1, 15})
	oidContentType   = marshal(asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 3})
	oidMessageDigest = marshal(asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 4})
)

// Sign returns a UEFI program with an Authenticode signature in place of any it had.
func (s *Signer) Sign(program []byte) ([]byte, error) {
	file, err := pe.Parse(program)
	if err != nil {
		return nil, err
	}
	return file.Sign(s.remember(func(digest []byte) ([]byte, error) {
		// SpcPeImageData: no flags, and an empty link to a file.
		image := der(tagSequence, marshal(asn1.BitString{}), der(tagContext0, der(0xa2, der(0x80))))
		content := slices.Concat(der(tagSequence, oidPEImage, image), der(tagSequence, algSHA256, der(tagOctets, digest)))
		attributes := slices.Concat(der(tagSequence, oidContentType, der(tagSet, oidIndirectData)), digestAttribute(sha256.Sum256(content)))
		info := der(tagSequence, oidIndirectData, der(tagContext0, der(tagSequence, content)))
		signed, err := s.db.signedData(info, der(tagContext0, attributes), der(tagSet, attributes))
		return der(tagSequence, oidSignedData, der(tagContext0, signed)), err
	}))
}

func digestAttribute(sum [sha256.Size]byte) []byte {
	return der(tagSequence, oidMessageDigest, der(tagSet, der(tagOctets, sum[:])))
}

// SignedBy returns the certificate whose key signed a program, or nil if it has no
// signature. Whether to trust that certificate is the caller's matter.
func SignedBy(program []byte) (*x509.Certificate, error) {
	file, err := pe.Parse(program)
	if err != nil {
		return nil, err
	}
	return file.Signer()
}
