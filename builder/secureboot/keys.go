package secureboot

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"encoding/pem"
	"io"
	"slices"
	"time"
	"unicode/utf16"

	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/osimage"
)

var le = binary.LittleEndian

// keyBits is the one size that every firmware takes.
const keyBits = 2048

var (
	guidGlobal = osimage.MustGUID("8be4df61-93ca-11d2-aa0d-00e098032b8c").EFI()
	guidDB     = osimage.MustGUID("d719b2cb-3d3a-4596-a3bc-dad00e67656f").EFI()
	guidX509   = osimage.MustGUID("a5c059a1-94e4-4aa7-87b5-ab155c2bf072").EFI()
	guidPKCS7  = osimage.MustGUID("4aafd29d-68df-49ee-8aa9-347d375665a7").EFI()
)

type variable struct {
	name   string
	vendor osimage.GUID
}

// Each variable is signed by the key of the one before it, and PK by its own.
var variables = []variable{{"PK", guidGlobal}, {"KEK", guidGlobal}, {"db", guidDB}}

// NewKeys returns the files of a new set of keys by name. For each of PK, KEK and
// db there is a private .key, a certificate as .crt (PEM), .cer (DER) and .esl (a
// signature list), and the signed update .auth.
func NewKeys(random io.Reader, now time.Time, owner string) (map[string][]byte, error) {
	var id osimage.GUID
	if _, err := io.ReadFull(random, id[:]); err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	var parent pair
	for _, v := range variables {
		p, err := newPair(random, now, owner+" "+v.name)
		if err != nil {
			return nil, err
		}
		if parent.key == nil {
			parent = p
		}
		key, err := x509.MarshalPKCS8PrivateKey(p.key)
		if err != nil {
			return nil, err
		}
		list := signatureList(p.cert, id)
		if files[v.name+".auth"], err = v.update(parent, list, now); err != nil {
			return nil, err
		}
		files[v.name+".key"] = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
		files[v.name+".crt"] = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.cert.Raw})
		files[v.name+".cer"], files[v.name+".esl"] = p.cert.Raw, list
		parent = p
	}
	return files, nil
}

func newPair(random io.Reader, now time.Time, name string) (pair, error) {
	key, err := rsa.GenerateKey(random, keyBits)
	if err != nil {
		return pair{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: now.Add(-24 * time.Hour), NotAfter: now.AddDate(30, 0, 0),
		IsCA: true, BasicConstraintsValid: true,
	}
	raw, err := x509.CreateCertificate(random, template, template, key.Public(), key)
	if err != nil {
		return pair{}, err
	}
	cert, err := x509.ParseCertificate(raw)
	return pair{key, cert}, err
}

// signatureList is an EFI_SIGNATURE_LIST of one certificate.
func signatureList(cert *x509.Certificate, owner osimage.GUID) []byte {
	const headerSize = 28
	size := uint32(len(owner) + len(cert.Raw))
	return slices.Concat(guidX509[:], record.Encode(le, []uint32{headerSize + size, 0, size}), owner[:], cert.Raw)
}

// update is an EFI_VARIABLE_AUTHENTICATION_2 followed by the variable's new value.
func (v variable) update(signer pair, value []byte, now time.Time) ([]byte, error) {
	// Non-volatile, visible during boot and after it, and authenticated with a time.
	const attributes uint32 = 0x27
	t := now.UTC()
	stamp := record.Pad(append(le.AppendUint16(nil, uint16(t.Year())), byte(t.Month()), byte(t.Day()), byte(t.Hour()), byte(t.Minute()), byte(t.Second())), 16)
	message := slices.Concat(record.Encode(le, utf16.Encode([]rune(v.name))), v.vendor[:], record.Encode(le, attributes), stamp, value)
	signature, err := signer.signedData(der(tagSequence, oidData), nil, message)
	const headerSize, revision, typeGUID = 24, 0x0200, 0x0ef1
	return slices.Concat(stamp, record.Encode(le, uint32(headerSize+len(signature))), record.Encode(le, []uint16{revision, typeGUID}), guidPKCS7[:], signature, value), err
}

// trusts reports whether an update's value holds a certificate or names its issuer.
func trusts(update []byte, cert *x509.Certificate) bool {
	const stampSize = 16
	if len(update) < stampSize+4 {
		return false
	}
	value := update[min(stampSize+int(le.Uint32(update[stampSize:])), len(update)):]
	selfSigned := bytes.Equal(cert.RawIssuer, cert.RawSubject)
	return bytes.Contains(value, cert.Raw) || !selfSigned && bytes.Contains(value, cert.RawIssuer)
}
