package repair

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"regexp"
	"slices"
	"strings"
)

// dataField is where a kubeconfig holds a PEM file.
var dataField = regexp.MustCompile(`(?:certificate-authority|client-certificate|client-key)-data"?: *["']?([^\s"']+)`)

const pemBegin = "-----BEGIN "

// pemBlocks returns nothing if any of a PEM file is unreadable.
func pemBlocks(text []byte) (blocks []*pem.Block) {
	for b, rest := pem.Decode(text); b != nil; b, rest = pem.Decode(rest) {
		if parse(b) == nil {
			blocks = append(blocks, b)
		}
	}
	if len(blocks) != bytes.Count(text, []byte(pemBegin)) {
		return nil
	}
	return blocks
}

func parse(b *pem.Block) (err error) {
	switch b.Type {
	case "CERTIFICATE":
		_, err = x509.ParseCertificate(b.Bytes)
	case "PRIVATE KEY":
		_, err = x509.ParsePKCS8PrivateKey(b.Bytes)
	case "RSA PRIVATE KEY":
		_, err = x509.ParsePKCS1PrivateKey(b.Bytes)
	case "EC PRIVATE KEY":
		_, err = x509.ParseECPrivateKey(b.Bytes)
	case "PUBLIC KEY":
		_, err = x509.ParsePKIXPublicKey(b.Bytes)
	default:
		_, err = asn1.Unmarshal(b.Bytes, new(asn1.RawValue))
	}
	return err
}

func pemKinds(text []byte) (kinds []string) {
	for _, b := range pemBlocks(text) {
		// A key may be replaced by one of another algorithm, and parameters come only with some.
		kinds = append(kinds, strings.Replace(b.Type[strings.LastIndex(b.Type, " ")+1:], "PARAMETERS", "KEY", 1))
	}
	return kinds
}

// embeddedPEM returns the files in a kubeconfig. For one that is none, it has a block that is unreadable.
func embeddedPEM(text []byte) (files []byte) {
	for _, field := range dataField.FindAllSubmatch(text, -1) {
		file, err := base64.StdEncoding.AppendDecode(nil, field[1])
		if err != nil || !bytes.Contains(file, []byte(pemBegin)) {
			file = []byte(pemBegin)
		}
		files = append(append(files, file...), '\n')
	}
	return files
}

// alteredPEM reports whether bytes have changed inside a key or a certificate, which may well parse all the same.
func alteredPEM(now, spare []byte) bool {
	had, has := pemBlocks(spare), pemBlocks(now)
	if had != nil && has == nil {
		return len(now) > 0
	}
	return slices.ContainsFunc(has, func(b *pem.Block) bool {
		return !slices.ContainsFunc(had, func(old *pem.Block) bool { return bytes.Equal(b.Bytes, old.Bytes) }) &&
			slices.ContainsFunc(had, func(old *pem.Block) bool { return stemsFrom(b, old) })
	})
}

// stemsFrom is true of two blocks that have more in common than a new key or certificate has with an old one.
func stemsFrom(b, old *pem.Block) bool {
	if b.Type != old.Type || len(b.Bytes) != len(old.Bytes) {
		return false
	}
	if b.Type == "CERTIFICATE" {
		// Both have been parsed before. A renewal changes both parts.
		c, _ := x509.ParseCertificate(b.Bytes)
		was, _ := x509.ParseCertificate(old.Bytes)
		return bytes.Equal(c.Signature, was.Signature) || bytes.Equal(c.RawTBSCertificate, was.RawTBSCertificate)
	}
	same := 0
	for i := range b.Bytes {
		if b.Bytes[i] == old.Bytes[i] {
			same++
		}
	}
	// The framing that all keys of a kind share is a third of the shortest.
	return strings.HasSuffix(b.Type, "KEY") && 2*same > len(b.Bytes)
}
